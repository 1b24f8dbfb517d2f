#pragma once

#include <cstdint>
#include <string>

#include <millrace/models/gpt2.hpp>
#include <millrace/training/detail/app.hpp>

namespace millrace::detail {

/// The `Data::model` of the `gpt2` app.
struct Gpt2Description {
  /// `recompute` is not stored.
  Gpt2Options network;
  /// The length of a sample. It is below the network's in a model that was tuned on shorter ones.
  std::int64_t context = 0;
  /// From `Tokenizer::to_text`; empty for weights that came with none.
  std::string tokenizer;
  /// For weights that came with none: why OpenAI's cannot be assumed, if anything but the size says
  /// so.
  std::string tokenizer_doubt;
  bool dialogues = false;
  /// The --val-split and the --encoding of the data that it was trained on.
  double held_out = 0.1;
  std::string encoding;

  Json to_json() const;
  /// Throws `InputError`.
  static Gpt2Description from_json(const Json& model);

  /// Throws `InputError` if the network has too few positions.
  void set_context(std::int64_t tokens);
};

/// The sizes that the options ask for, or those of `saved` unless it is null. Throws `InputError`
/// if the two differ.
Gpt2Description describe_gpt2(const TrainOptions& options, const Json& saved);

/// The graph from `sample` to `readback`.
Flow<Step> wire_gpt2(Graph& graph, Job job);

}  // namespace millrace::detail
