#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include <millrace/devices/device.hpp>
#include <millrace/models/gpt2.hpp>
#include <millrace/models/llama.hpp>
#include <millrace/models/token_sampling.hpp>

namespace millrace {

struct GenerationOptions {
  /// The most new tokens.
  std::int64_t tokens = 100;
  TokenSampling sampling;
  std::uint64_t seed = 0;
  /// How many of the oldest tokens are forgotten whenever the context is full; 0 for a quarter of
  /// it. Each time, the rest is run again.
  std::int64_t slide = 0;
  /// Gets each token as it is drawn. False makes that token the last.
  std::function<bool(std::int32_t token)> on_token;
};

/// A GPT-2 or a Llama that continues one sequence at a time. Its cache of keys and values grows
/// with the sequence. Every call blocks, and throws `InputError` for no ids or an id outside the
/// vocabulary.
class Generator {
 public:
  /// Throws `InputError` if the weights do not fit. `real` is f32, bf16 or f16.
  Generator(std::shared_ptr<Device> device, const Gpt2Options& options, Weights weights,
            DType real = DType::f32);
  Generator(std::shared_ptr<Device> device, const LlamaOptions& options, Weights weights,
            DType real = DType::f32);

  /// The new tokens alone. Of a prompt longer than the context, only the end counts.
  std::vector<std::int32_t> generate(std::span<const std::int32_t> prompt,
                                     const GenerationOptions& options);

  /// [vocabulary], for the token after `ids`, which must fit the context. A beginning that the last
  /// call shared is not run again.
  std::vector<float> next_logits(std::span<const std::int32_t> ids);
  /// [ids.size(), vocabulary], from a whole pass that does not use the cache.
  std::vector<float> logits(std::span<const std::int32_t> ids);

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace millrace
