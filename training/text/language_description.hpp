#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include <millrace/models/gpt2.hpp>
#include <millrace/models/llama.hpp>
#include <millrace/training/weights/saved_model.hpp>

namespace millrace::detail {

enum class Architecture : std::uint8_t { gpt2, llama };

/// A language model's `ModelDescription`.
struct LanguageDescription {
  /// `recompute` is not stored.
  std::variant<Gpt2Options, LlamaOptions> network;
  /// The length of a sample. It is below the network's in a model that is tuned on shorter ones.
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
  /// Whether it has learnt its tokenizer's chat template.
  bool chat = false;
  /// The generation_config.json of a Llama from Hugging Face, with all its end tokens; else null.
  Json generation;
  /// The "pad_token_id" in the config.json of such a Llama, which only an export needs.
  std::optional<std::int32_t> padding_token;

  bool is_llama() const { return std::holds_alternative<LlamaOptions>(network); }
  std::int64_t vocabulary() const;
  std::int64_t positions() const;

  Json to_json() const;
  /// Throws `InputError`.
  static LanguageDescription from_json(const Json& model);

  /// Throws `InputError` if the network has too few positions.
  void set_context(std::int64_t tokens);
};

/// The sizes that the options ask for, or those of `saved` unless it is null. Throws `InputError`
/// if the two differ.
LanguageDescription describe_language_model(Architecture architecture, const TrainOptions& options,
                                            const Json& saved);

/// Whatever --from may name, as a GPT-2 or a Llama. It is in language_exchange.cpp.
SavedModel load_language_model(const std::string& from);

}  // namespace millrace::detail
