#pragma once

// The layers of transformers. Activations are [samples, length, width].

#include <cstdint>
#include <string>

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

/// The end of a residual branch. Its dropout and its bias's gradient are left to whatever adds it
/// to the trunk, so that a layer norm can do them in passing.
struct Branch {
  Value value;  // before dropout; none for no branch
  Parameter bias;
  ops::FusedDropout dropout;
};

/// trunk + dropout(branch).
Value add_branch(Tape& tape, const Value& trunk, const Branch& branch);

/// Replaces `trunk` with that sum, but leaves the bias's gradient to the `after_adding` that gets
/// the result. It then has the same bits as if that had added the branch too.
Branch add_branch_ahead(Tape& tape, Value& trunk, const Branch& branch);

/// PyTorch's `nn.LayerNorm` over the last axis.
class LayerNorm {
 public:
  /// Declares NAME.weight and NAME.bias.
  LayerNorm(Parameters& parameters, const std::string& name, std::int64_t width,
            float epsilon = 1e-5F);

  Value operator()(Tape& tape, const Value& input) const;
  /// Replaces `trunk` with `add_branch`'s sum, if there is a branch, and gives the norm of that. It
  /// is one op, and so is its backward.
  Value after_adding(Tape& tape, Value& trunk, const Branch& branch) const;

 private:
  Parameter scale_, bias_;
  float epsilon_;
};

/// Hugging Face's `Conv1D`: a linear layer that starts from normal weights and a bias of 0.
class Projection {
 public:
  /// Declares NAME.weight [in, out] and NAME.bias.
  Projection(Parameters& parameters, const std::string& name, std::int64_t in, std::int64_t out,
             double deviation);

  Value operator()(Tape& tape, const Value& input) const;
  /// dropout(this(input)).
  Branch branch(Tape& tape, const Value& input, float dropout) const;
  /// dropout(next(gelu(this(input)))), with GELU's tanh form fused into the products both ways.
  Branch through_gelu(Tape& tape, const Value& input, const Projection& next, float dropout) const;

 private:
  Parameter weight_, bias_;
};

/// [samples, length, 3 * width] of queries, keys and values to [samples, length, width]. `dropout`
/// acts on the probabilities, in training.
Value causal_attention(Tape& tape, const Value& projections, int heads, float dropout = 0);

/// The same for one sample that goes on from `position`, outside training. `cache` is real
/// [2, heads, context, width / heads]; see `ops::CachedAttention`.
Value cached_attention(Tape& tape, const Value& projections, const TensorView& cache,
                       std::int64_t position);

}  // namespace millrace
