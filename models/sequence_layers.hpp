#pragma once

// The layers of transformers. Activations are [samples, length, width].

#include <cstdint>
#include <functional>
#include <string>
#include <utility>

#include <millrace/models/layers.hpp>

namespace millrace {

struct EmbeddingOptions {
  std::int64_t tokens = 0;
  std::int64_t width = 0;
  /// How many positions have an embedding of their own; 0 for none.
  std::int64_t context = 0;
  /// Of the initial weights.
  double deviation = 1;
};

/// The sum of a token's and its position's `nn.Embedding`, and the classifier tied to the first.
class Embedding {
 public:
  /// Declares TOKENS.weight [tokens, width] and POSITIONS.weight [context, width].
  Embedding(Parameters& parameters, const std::string& tokens, const std::string& positions,
            const EmbeddingOptions& options);

  /// `ids` is i32 [samples, length]. Only a pass that does not train may start past position 0.
  Value operator()(Tape& tape, const Value& ids, std::int64_t first_position = 0) const;
  /// Each token's score, in rows that are padded as `Model::vocabulary` allows.
  Value logits(Tape& tape, const Value& input) const;

 private:
  Parameter table_, positions_;
  EmbeddingOptions options_;
};

namespace detail {
struct BranchParts {
  Value value;  // before dropout, and with no gradient for the bias; none for no branch
  Parameter bias;
  ops::FusedDropout dropout;
};
}  // namespace detail

/// The end of a residual branch. Its dropout and its bias's gradient are left to whatever adds it
/// to the trunk, so that a layer norm can do them in passing.
class Branch {
 public:
  Branch() = default;
  /// Any value is a branch with nothing left to do.
  Branch(Value whole) : parts_{std::move(whole)} {}
  explicit Branch(detail::BranchParts parts) : parts_(std::move(parts)) {}

  /// Finishes it as a value, for a block that changes it before adding it.
  Value value(Tape& tape) const;
  /// For Millrace's own layers.
  const detail::BranchParts& parts() const { return parts_; }

 private:
  detail::BranchParts parts_;
};

/// trunk + dropout(branch).
Value add_branch(Tape& tape, const Value& trunk, const Branch& branch);

/// Replaces `trunk` with that sum, but leaves the bias's gradient to the `after_adding` that gets
/// the result. It then has the same bits as if that had added the branch too.
Branch add_branch_ahead(Tape& tape, Value& trunk, const Branch& branch);

/// Adds `branch` and its own first branches to `trunk`, and returns its last one.
using BlockFunction = std::function<Branch(Tape& tape, int layer, Value& trunk, Branch branch)>;

/// Runs `block` for each layer in turn, and returns the last one's branch. With `recompute`, a
/// training pass keeps only their inputs, and calls a copy of `block` again in backward.
Branch run_blocks(Tape& tape, Value& trunk, int layers, bool recompute, const BlockFunction& block);

/// A norm over the last axis, computed in f32 with f32 parameters.
class RowNorm {
 public:
  Value operator()(Tape& tape, const Value& input) const;
  /// Replaces `trunk` with `add_branch`'s sum, if there is a branch, and gives the norm of that. It
  /// is one op, and so is its backward.
  Value after_adding(Tape& tape, Value& trunk, const Branch& branch) const;

 protected:
  RowNorm(Parameters& parameters, const std::string& name, std::int64_t width, float epsilon,
          ops::Norm kind);

 private:
  Parameter scale_, bias_;
  float epsilon_;
  ops::Norm kind_;
};

/// PyTorch's `nn.LayerNorm`.
class LayerNorm : public RowNorm {
 public:
  /// Declares NAME.weight and NAME.bias.
  LayerNorm(Parameters& parameters, const std::string& name, std::int64_t width,
            float epsilon = 1e-5F)
      : RowNorm(parameters, name, width, epsilon, ops::Norm::layer) {}
};

/// PyTorch's `nn.RMSNorm`.
class RmsNorm : public RowNorm {
 public:
  /// Declares NAME.weight.
  RmsNorm(Parameters& parameters, const std::string& name, std::int64_t width,
          float epsilon = 1e-5F)
      : RowNorm(parameters, name, width, epsilon, ops::Norm::rms) {}
};

struct ProjectionOptions {
  /// Of the initial weights.
  double deviation = 0.02;
  bool bias = true;
};

/// A transformer's linear layer, which starts from normal weights and a bias of 0.
class Projection {
 public:
  /// Declares NAME.weight [out, in], as `nn.Linear` does, and any NAME.bias.
  Projection(Parameters& parameters, const std::string& name, std::int64_t in, std::int64_t out,
             const ProjectionOptions& options);
  /// Hugging Face's `Conv1D`, which declares NAME.weight [in, out] and NAME.bias.
  Projection(Parameters& parameters, const std::string& name, std::int64_t in, std::int64_t out,
             double deviation);

  Value operator()(Tape& tape, const Value& input) const;
  /// dropout(this(input)).
  Branch branch(Tape& tape, const Value& input, float dropout = 0) const;
  /// dropout(next(gelu(this(input)))).
  Branch through_gelu(Tape& tape, const Value& input, const Projection& next, float dropout,
                      ops::Gelu form = ops::Gelu::tanh) const;
  /// dropout(next(silu(gate) * up)), where gate and up are the two halves of this(input).
  Branch through_gate(Tape& tape, const Value& input, const Projection& next,
                      float dropout = 0) const;

 private:
  Parameter weight_, bias_;
};

struct AttentionOptions {
  int heads = 0;
  /// For keys and values, each of which serves heads / key_heads neighbours; 0 for as many.
  int key_heads = 0;
  bool causal = false;
  /// Of the probabilities, in training.
  float dropout = 0;
};

/// `projections` is [samples, length, (heads + 2 * key_heads) * head_size]: queries, keys, values.
/// The result is [samples, length, heads * head_size].
Value attention(Tape& tape, const Value& projections, const AttentionOptions& options);

/// GPT-2's case of it.
Value causal_attention(Tape& tape, const Value& projections, int heads, float dropout = 0);

/// Causal attention for one sample that goes on from `position`, outside training. `cache` is real
/// [2, key_heads, context, head_size]; see `ops::CachedAttention`.
Value cached_attention(Tape& tape, const Value& projections, const TensorView& cache,
                       std::int64_t position);

struct RotaryOptions {
  int heads = 0;
  int key_heads = 0;  // as in `AttentionOptions`
  double base = 10000;
  ops::RotaryScaling scaling;
};

/// Turns the queries and keys in attention's `projections` by their positions, pairing the two
/// halves of each head.
Value rotary(Tape& tape, const Value& projections, const RotaryOptions& options,
             std::int64_t first_position = 0);

}  // namespace millrace
