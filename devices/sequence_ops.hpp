#pragma once

// The ops of transformers. The rules at the top of ops.hpp hold here too, except that no output may
// overlap an input, and that real tensors are aligned to 16 bytes. Unless an op's `accumulate` is
// set, the old contents of its f32 gradients are never read.

#include <cstdint>
#include <span>

#include <millrace/devices/ops.hpp>

namespace millrace::ops {

/// output[s, t] = table[ids[s, t]] + positions[first_position + t]. An id that is no row of the
/// table gives NaN.
struct Embedding {
  TensorView ids;        // i32 [samples, length]
  TensorView table;      // real [tokens, width]
  TensorView positions;  // real [context, width], or none
  TensorView output;     // real [samples, length, width]
  std::int64_t first_position = 0;
};

/// It repeats bit for bit on every device. Rows that were not used get 0, or stay as they are with
/// `accumulate`. The first position is 0.
struct EmbeddingGradient {
  TensorView ids, output_gradient;
  TensorView table_gradient;     // f32 [tokens, width], or none
  TensorView position_gradient;  // f32 [context, width], or none
  bool accumulate_table = false;
  bool accumulate_positions = false;
};

/// A `Dropout` within another op.
struct FusedDropout {
  TensorView keys;  // i64 [samples]; may be none if the probability is 0
  std::uint32_t site = 0;
  float probability = 0;
};

/// An RMS norm is a layer norm that subtracts no mean and adds no bias. Its ops have none of
/// either.
enum class Norm : std::uint8_t { layer, rms };

/// sum = input + dropout(residual), with both steps rounded to the real type; output = the norm of
/// each row of that.
struct LayerNorm {
  TensorView input;                    // real [rows, width]
  TensorView residual, sum;            // like `input`; or both none
  TensorView scale, bias;              // f32 [width]
  TensorView output;                   // like `input`
  TensorView mean, inverse_deviation;  // f32 [rows], for the gradient; or both none
  float epsilon = 1e-5F;
  FusedDropout dropout;  // each sample has as many rows
  Norm kind = Norm::layer;
};

/// input_gradient = the norm's gradient + `sum_gradient`. Without dropout it is the
/// residual's too.
struct LayerNormGradient {
  TensorView output_gradient;  // real [rows, width]
  TensorView input;            // what was normalised: the sum, if there was one
  TensorView scale, mean, inverse_deviation;
  TensorView sum_gradient;  // like `input`, or none
  TensorView input_gradient;
  TensorView scale_gradient, bias_gradient;  // f32 [width]; either may be none
  bool accumulate = false;

  FusedDropout dropout;
  TensorView residual_gradient;  // like `input` with dropout, and else none
  /// f32 [width], or none: the sum of the rows of the residual's gradient, for the bias of the
  /// layer that made the residual.
  TensorView residual_bias_gradient;
  bool accumulate_residual_bias = false;
  Norm kind = Norm::layer;
};

/// GELU's form. The exact one is x times the normal distribution function.
enum class Gelu : std::uint8_t { tanh, exact };

/// output = gelu(input weight^T + bias). The result before GELU may or may not be rounded on the
/// way.
struct LinearGelu {
  TensorView input, weight, bias, output;  // as in `Linear`
  TensorView before_gelu;                  // like `output`, for the gradient; or none
  Gelu form = Gelu::tanh;
};

/// For the layer after a `LinearGelu`: input_gradient = (output_gradient weight) *
/// gelu'(before_gelu).
struct LinearInputGeluGradient {
  TensorView output_gradient, weight, input_gradient;  // as in `LinearInputGradient`
  TensorView before_gelu;                              // like `input_gradient`
  Gelu form = Gelu::tanh;
};

/// The middle of a gated MLP: output = silu(gate) * up.
struct Gate {
  TensorView input;   // real [rows, 2 * width]: gate, up
  TensorView output;  // real [rows, width]
};

/// It writes the forward output again, so that nothing has to keep that for the next layer's
/// gradient. That output may be `output_gradient` itself.
struct GateGradient {
  Gate forward;
  TensorView output_gradient, input_gradient;
};

/// Stretches the wavelengths of a `Rotary` for a longer context. With an `original_context` it is
/// Llama 3's way, which keeps the short ones; without, it is the linear way, which stretches all.
struct RotaryScaling {
  double factor = 1;
  double low_frequency_factor = 1;
  double high_frequency_factor = 4;
  std::int64_t original_context = 0;

  bool operator==(const RotaryScaling&) const = default;
};

/// Rotary positions. In the first `turned` heads of a token, features i and i + head_size / 2 turn
/// by the angle position * frequency[i], which is an f32 product. Later heads are copied.
struct Rotary {
  static constexpr std::int64_t most_pairs = 256;

  TensorView input, output;  // real [samples, length, heads, head_size]
  std::int64_t turned = 0;
  double base = 10000;
  RotaryScaling scaling;
  std::int64_t first_position = 0;
  bool inverse = false;  // turns the other way, which is the gradient

  /// Fills in head_size / 2 values. Each step rounds as in Transformers, since a late position
  /// magnifies the last bit.
  void frequencies(std::span<float> result) const;
};

/// Self-attention, scaled by head_size^-0.5. Each key head serves heads / key_heads neighbouring
/// heads. With a 16-bit type a GPU may round to it the probabilities, and the terms that the heads
/// add to a key head's gradient.
struct Attention {
  /// Real [samples, length, heads + 2 * key_heads, head_size]: queries, keys, values.
  TensorView projections;
  TensorView output;    // real [samples, length, heads, head_size]
  TensorView log_sums;  // f32 [samples, heads, length], for the gradient; or none
  /// Of the probabilities. On a CPU, and on a GPU's plain path, a sample's mask is that of
  /// `Dropout` over [heads, length, length]. cuDNN draws another from the first key and the site,
  /// which repeats only with the same shares. Compute capability 10 takes the nearest sixteenth.
  FusedDropout dropout;
  bool causal = true;

  std::int64_t key_heads() const { return (projections.shape[2] - output.shape[2]) / 2; }
};

/// A GPU repeats it bit for bit only with `DeviceOptions::deterministic`.
struct AttentionGradient {
  Attention forward;  // as it ran
  TensorView output_gradient;
  TensorView projection_gradient;
};

/// Attention for generating one sequence. It stores the new keys and values from `position` on, and
/// each new query attends to the cache up to its own place. It needs no plan for any length.
struct CachedAttention {
  TensorView projections;  // real [length, heads + 2 * key_heads, head_size]
  TensorView cache;        // real [2, key_heads, context, head_size], in the device's own order
  TensorView output;       // real [length, heads, head_size]
  std::int64_t position = 0;
};

}  // namespace millrace::ops
