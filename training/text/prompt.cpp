#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/models/detail/model_config.hpp>
#include <millrace/training/text/prompt.hpp>

namespace millrace::detail {
namespace {

using TokenIds = std::vector<std::int32_t>;

// The whole is encoded first, so that an error gives an offset in the prompt.
TokenIds checked_prompt(const std::string& prompt, const Tokenizer& tokenizer,
                        const std::string& flag = "--prompt") {
  try {
    return tokenizer.encode(prompt);
  } catch (const InputError& error) {
    throw InputError(flag + ": " + error.what());
  }
}

TokenIds conversation_ids(const std::string& prompt, const Tokenizer& tokenizer) {
  TokenIds ids{tokenizer.special().start};
  for (std::size_t at = 0, end = 0; at < prompt.size(); at = end + 1) {
    end = std::min(prompt.find('\n', at), prompt.size());
    const TokenIds line = tokenizer.encode(std::string_view(prompt).substr(at, end - at));
    ids.insert(ids.end(), line.begin(), line.end());
    if (end < prompt.size()) ids.push_back(tokenizer.special().separator);
  }
  return ids;
}

/// As Hugging Face's tokenizer gives them. An empty prompt only starts a document.
TokenIds with_document_marks(TokenIds ids, const DocumentMarks& marks) {
  if (!ids.empty() && !marks.end.empty()) {
    notice(
        "The model's tokenizer ends each text with a mark, so the model takes the prompt as "
        "complete.");
    ids.insert(ids.end(), marks.end.begin(), marks.end.end());
  }
  ids.insert(ids.begin(), marks.start.begin(), marks.start.end());
  return ids;
}

TokenIds ids_of_prompt(std::string prompt, const Tokenizer& tokenizer, bool dialogues) {
  TokenIds ids = checked_prompt(prompt, tokenizer);
  const bool has_characters = tokenizer.kind() == TokenizerKind::characters;
  if (dialogues) {
    std::erase(prompt, '\r');
    ids = conversation_ids(prompt, tokenizer);
  } else {
    ids = with_document_marks(std::move(ids), tokenizer.document_marks());
  }
  if (const auto unknown = std::ranges::count(ids, tokenizer.special().unknown);
      has_characters && unknown > 0) {
    notice(fmt::format("The model's vocabulary lacks {} of the prompt's characters.", unknown));
  }
  if (!ids.empty()) return ids;
  // With no prompt, a text begins as it would after another.
  return has_characters ? tokenizer.encode("\n") : TokenIds{tokenizer.special().start};
}

/// Ids that no text has: the roles that were never a target, and rows that only pad the embedding.
TokenIds unwritable_ids(const Tokenizer& tokenizer, std::int64_t vocabulary, bool dialogues) {
  TokenIds ids;
  if (tokenizer.kind() == TokenizerKind::characters) {
    const SpecialTokens special = tokenizer.special();
    ids = {special.padding, special.unknown, special.start};
    if (!dialogues) ids.push_back(special.separator);
  }
  for (std::int32_t id = tokenizer.size(); id < vocabulary; ++id) ids.push_back(id);
  return ids;
}

PromptForm form_of_prompt(const PromptOptions& options, const LanguageDescription& model,
                          const Tokenizer& tokenizer) {
  const bool has_template = tokenizer.has_chat_template();
  if (options.system && options.chat == "no")
    throw InputError("--system does not go with --chat no");
  if (options.chat == "yes" || options.system) {
    if (has_template) return PromptForm::chat;
    throw InputError("the model's tokenizer has no chat template; leave out --chat and --system");
  }
  if (!has_template) return model.dialogues ? PromptForm::dialogue : PromptForm::text;
  if (options.chat || options.prompt.empty()) return PromptForm::text;
  notice(model.chat ? "The prompt is a user's message, in the model's chat template; --chat no "
                      "continues it as plain text."
                    : "The prompt is continued as plain text; --chat yes makes it a user's "
                      "message, in the tokenizer's chat template.");
  return model.chat ? PromptForm::chat : PromptForm::text;
}

TokenIds chat_ids(const PromptOptions& options, const Tokenizer& tokenizer) {
  checked_prompt(options.prompt, tokenizer);
  checked_prompt(options.system.value_or(""), tokenizer, "--system");
  std::vector<ChatMessage> messages{{"user", options.prompt}};
  if (options.system) messages.insert(messages.begin(), {"system", *options.system});
  try {
    return tokenizer.encode(tokenizer.chat_prompt(messages));
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}, and pass --chat no", error.what()));
  }
}

/// The settings of a generation_config.json that change which token is drawn, in a way that
/// `TokenSampling` cannot, by the value at which they do nothing.
std::vector<std::pair<int, std::vector<const char*>>> foreign_sampling_keys() {
  return {
      {1,
       {"repetition_penalty", "encoder_repetition_penalty", "num_beams", "typical_p",
        "guidance_scale"}},
      {0,
       {"min_p", "top_h", "no_repeat_ngram_size", "min_length", "min_new_tokens", "penalty_alpha",
        "epsilon_cutoff", "eta_cutoff", "bad_words_ids", "force_words_ids", "suppress_tokens",
        "begin_suppress_tokens", "sequence_bias", "forced_bos_token_id", "forced_eos_token_id",
        "exponential_decay_length_penalty", "stop_strings", "dola_layers", "watermarking_config"}}};
}

/// The first of those that is set; else empty.
std::string foreign_sampling_setting(const ModelSettings& config) {
  for (const auto& [neutral, keys] : foreign_sampling_keys()) {
    for (const char* key : keys) {
      const ModelSettings::Json value = config.at(key);
      if (!value.empty() && value != neutral) return fmt::format("\"{}\": {}", key, value.dump());
    }
  }
  return "";
}

/// With Transformers' defaults, which are greedy unless "do_sample" is set.
TokenSampling sampling_of_config(const PromptOptions& options, const Json& generation) try {
  const ModelSettings config("Llama", generation);
  if (const std::string setting = foreign_sampling_setting(config); !setting.empty()) {
    const std::string fact = "Millrace does not compute " + setting;
    if (!options.temperature) throw InputError(fact + "; pass --temperature to do without");
    notice(fact + " of the model's generation_config.json.");
  }
  if (config.at("do_sample") != true) {
    return {.temperature = options.top_k || options.top_p ? 1. : 0.};
  }
  const auto number = [&](const char* key, double absent, double off) {
    return generation.contains(key) && generation[key].is_null() ? off : config.number(key, absent);
  };
  return {number("temperature", 1, 1),
          static_cast<std::int64_t>(std::clamp(number("top_k", 50, 0), 0.0, 1e9)),
          number("top_p", 1, 1)};
} catch (const InputError& error) {
  throw InputError(std::string("the model's generation_config.json: ") + error.what());
}

/// "max_length" counts the prompt too.
std::int64_t max_tokens_of_config(const Json& generation, const Prompt& prompt) try {
  const ModelSettings config("Llama", generation);
  if (!config.at("max_new_tokens").is_null()) return config.size("max_new_tokens", 0);
  if (config.at("max_length").is_null()) return prompt.max_tokens;
  const std::int64_t length = config.size("max_length", 0);
  if (length > std::ssize(prompt.ids)) return length - std::ssize(prompt.ids);
  throw InputError(fmt::format(R"("max_length" is {}, and the prompt has {} tokens)", length,
                               prompt.ids.size()));
} catch (const InputError& error) {
  throw InputError(
      fmt::format("the model's generation_config.json: {}; pass --max-tokens", error.what()));
}

}  // namespace

Json generation_settings_in(const Json& config) {
  std::vector<const char*> keys{"do_sample", "temperature",    "top_k",
                                "top_p",     "max_new_tokens", "max_length"};
  for (const auto& [neutral, foreign] : foreign_sampling_keys())
    keys.insert(keys.end(), foreign.begin(), foreign.end());
  Json settings = Json::object();
  for (const char* key : keys) {
    if (config.contains(key) && !config[key].is_null()) settings[key] = config[key];
  }
  return settings;
}

Prompt make_prompt(const PromptOptions& options, const LanguageDescription& model,
                   const Tokenizer& tokenizer) {
  Prompt prompt{form_of_prompt(options, model, tokenizer)};
  prompt.ids = prompt.form == PromptForm::chat
                   ? chat_ids(options, tokenizer)
                   : ids_of_prompt(options.prompt, tokenizer, prompt.form == PromptForm::dialogue);
  TokenSampling usual;
  if (model.generation.is_object()) {
    usual = sampling_of_config(options, model.generation);
    if (!options.max_tokens) prompt.max_tokens = max_tokens_of_config(model.generation, prompt);
    prompt.end_tokens = ModelSettings("Llama", model.generation)
                            .tokens("eos_token_id", model.vocabulary(), nullptr);
  }
  prompt.max_tokens = options.max_tokens.value_or(prompt.max_tokens);
  prompt.end_tokens.push_back(tokenizer.special().separator);
  prompt.sampling = {options.temperature.value_or(usual.temperature),
                     options.top_k.value_or(usual.top_k), options.top_p.value_or(usual.top_p),
                     unwritable_ids(tokenizer, model.vocabulary(), model.dialogues)};
  return prompt;
}

}  // namespace millrace::detail
