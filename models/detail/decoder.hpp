#pragma once

// What GPT-2 and Llama share: a trunk of blocks, for training and for generating.

#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include <millrace/models/sequence_layers.hpp>

namespace millrace {
struct Gpt2Options;
struct LlamaOptions;
}  // namespace millrace

namespace millrace::detail {

/// The keys and values of the tokens before `position`.
struct KeyValueCache {
  std::span<const Tensor> layers;  // empty for a pass without a cache
  std::int64_t position = 0;
};

class Decoder {
 public:
  virtual ~Decoder() = default;

  /// All but the classifier: i32 [samples, length] to [samples, length, width].
  virtual Value features(Tape& tape, const Value& ids, const KeyValueCache& cache) const = 0;
  virtual Value logits(Tape& tape, const Value& features) const = 0;

 protected:
  /// Adds `branch` to `trunk`, and gives the block's last branch, which the next norm adds.
  virtual Branch run_block(Tape& tape, int layer, Value& trunk, Branch branch,
                           const KeyValueCache& cache) const = 0;
  /// The same for all blocks in turn.
  Branch run_blocks(Tape& tape, int layers, bool recompute, Value& trunk,
                    const KeyValueCache& cache) const;
};

/// A decoder that is yet to be declared.
struct DecoderPlan {
  std::int64_t vocabulary = 0, context = 0;
  /// Of its cache.
  std::int64_t layers = 0, key_heads = 0, head_size = 0;
  std::function<std::shared_ptr<const Decoder>(Parameters&)> declare;

  Model model() const;
};

/// They check the options.
DecoderPlan plan_of(const Gpt2Options& options);
DecoderPlan plan_of(const LlamaOptions& options);

}  // namespace millrace::detail
