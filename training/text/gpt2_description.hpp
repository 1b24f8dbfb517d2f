#pragma once

#include <cstdint>
#include <string>

#include <millrace/models/gpt2.hpp>
#include <millrace/training/weights/saved_model.hpp>

namespace millrace::detail {

/// A GPT-2's `ModelDescription`.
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

/// Whatever --from may name, as a GPT-2.
SavedModel load_gpt2(const std::string& from);

}  // namespace millrace::detail
