#pragma once

// What `generate` gives a model, and how it draws. All of it throws `InputError`.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <millrace/datasets/tokenizer.hpp>
#include <millrace/models/token_sampling.hpp>
#include <millrace/training/text/language_description.hpp>

namespace millrace::detail {

/// Each is named after its flag.
struct PromptOptions {
  std::string prompt;
  std::optional<std::string> chat, system;
  std::optional<double> temperature, top_p;
  std::optional<std::int64_t> top_k, max_tokens;
};

enum class PromptForm : std::uint8_t { text, dialogue, chat };

struct Prompt {
  PromptForm form = PromptForm::text;
  std::vector<std::int32_t> ids;
  /// Any of these ends the text.
  std::vector<std::int32_t> end_tokens;
  TokenSampling sampling;
  std::int64_t max_tokens = 200;
};

/// The members of a config.json that would be in a generation_config.json.
Json generation_settings_in(const Json& config);

/// What the options leave open is as the model's generation_config.json has it.
Prompt make_prompt(const PromptOptions& options, const LanguageDescription& model,
                   const Tokenizer& tokenizer);

}  // namespace millrace::detail
