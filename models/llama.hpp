#pragma once

#include <cstdint>
#include <string_view>

#include <millrace/models/tape.hpp>

namespace millrace {

/// The defaults are the size "small".
struct LlamaOptions {
  int layers = 12;
  int heads = 12;
  std::int64_t width = 768;
  /// The most tokens that the model sees at once.
  std::int64_t context = 1024;
  std::int64_t vocabulary = 32000;
  /// The heads of keys and values, which must divide `heads`; 0 for as many.
  int key_heads = 0;
  /// Of the gate, and of what it multiplies; 0 for 8/3 of the width, up to a multiple of 32.
  std::int64_t mlp_width = 0;
  /// 0 for width / heads.
  std::int64_t head_size = 0;
  /// Whether the classifier is the token embedding.
  bool tied = true;
  double rotary_base = 10000;
  ops::RotaryScaling rotary_scaling;
  /// Of the RMS norms.
  float epsilon = 1e-5F;
  /// On attention's probabilities.
  float dropout = 0;
  /// Keeps only each block's input, and runs the block again in backward. No result changes.
  bool recompute = false;
  /// First weights that suit Muon's large steps: the residual projections and an untied head are
  /// zero, and the rest larger than Hugging Face's.
  bool zero_start = false;

  /// With a number for each 0 above. Throws `InputError` for a value out of range, or for sizes
  /// that do not divide.
  LlamaOptions completed() const;

  bool operator==(const LlamaOptions&) const = default;
};

/// One of the names of `gpt2_size`, with its layers, heads, width and context; or "8b", the shape
/// of Llama 3 8B. Throws `InputError` for another name.
LlamaOptions llama_size(std::string_view name);

/// Hugging Face's `LlamaForCausalLM`, with ids and targets as for `gpt2`. It has the same names and
/// axis order, but a block's "self_attn.qkv_proj.weight" holds the rows of q_proj, k_proj and
/// v_proj, and its "mlp.gate_up_proj.weight" those of gate_proj and up_proj. The pattern
/// "*norm.weight" picks what weight decay usually spares.
Model llama(const LlamaOptions& options);

}  // namespace millrace
