// How text and token files become a language model's data.

#include <cmath>

#include <fmt/format.h>

#include <millrace/base/detail/utf8.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/download.hpp>
#include <millrace/datasets/io/checksum.hpp>
#include <millrace/datasets/text/data_files.hpp>
#include <millrace/datasets/text/tokenizer_clues.hpp>
#include <millrace/training/text.hpp>
#include <millrace/training/text/language_description.hpp>
#include <millrace/training/text/tokenizer_choice.hpp>

namespace millrace::detail {
namespace {

TextData open_parts(const TextSource& source, const Tokenizer& tokenizer,
                    const LanguageDescription& model) {
  TextOptions options{.context = static_cast<int>(model.context)};
  if (model.held_out < 1) {
    options.held_out_fraction = model.held_out;
  } else if (model.held_out == std::floor(model.held_out) && model.held_out < 0x1p62) {
    options.held_out_tokens = static_cast<std::int64_t>(model.held_out);
  } else {
    throw InputError(fmt::format(
        "--val-split {} is neither a fraction nor a whole number of tokens", model.held_out));
  }
  return open_text(source, tokenizer, options);
}

/// Of every window, or in a long text of two million tokens in evenly spaced ones.
std::string fingerprint_of_windows(const TextData& text, std::int64_t context) {
  const std::int64_t stride = 1 + ((text.train->size() * context) >> 21);
  std::string bytes = std::to_string(text.train_tokens);
  for (std::int64_t i = 0; i < text.train->size(); i += stride) {
    const Record window = text.train->get(i);
    bytes.append(reinterpret_cast<const char*>(window.bytes.data()), window.bytes.size());
  }
  return short_digest(bytes);
}

TextSource text_source(const std::string& path, const TextSourceOptions& text, ReadingRules rules) {
  return {path, text.encoding, text.dialogues, text.text_field, rules};
}

/// Whether the data is token files with no tokenizer, which are taken for those of OpenAI's.
/// `option` is --tokenizer.
bool has_bare_gpt2_ids(const TextSource& source, const std::string& option) {
  if (!option.empty() && option != "bpe") return false;
  if (!holds_tokens(source.path, source.rules) || tokenizer_of(source)) return false;
  return !option.empty() || !clue_against(openai_gpt2, folder_of_tokens(source));
}

bool assumes_openai_tokenizer(const LanguageDescription& model) {
  return model.tokenizer.empty() && model.tokenizer_doubt.empty() &&
         openai_gpt2.fits(model.vocabulary());
}

bool openai_tokenizer_is_offline() {
  try {
    Tokenizer::load("hf:openai-community/gpt2");
  } catch (const NoNetworkError&) {
    return true;
  } catch (const DownloadError&) {
    return false;  // `tokenizer_for_data` reports it
  }
  return false;
}

/// To read bare ids takes only the size of their vocabulary, and so no download. This has that size
/// and no other meaning, and is never stored.
Tokenizer tokenizer_of_openai_size() {
  std::string characters;
  for (auto id = Tokenizer::of_characters("").size(); id < openai_gpt2.size; ++id) {
    characters += utf8_of(0xf0000 + id);
  }
  return Tokenizer::of_characters(characters);
}

Data data_of_text(const TextSource& source, const TextData& text) {
  return {.train = text.train,
          .val = text.held_out,
          .source = shown_name(source),
          .left_out = text.left_out,
          .train_tokens = text.train_tokens,
          .val_tokens = text.held_out_tokens};
}

Data open_language_text(Architecture architecture, const std::function<std::string()>& download,
                        const TrainOptions& options, const ModelDescription& weights) {
  const Json& saved = json_of(weights);
  const LanguageOptions& language = options.language;
  LanguageDescription model = describe_language_model(architecture, options, saved);
  const TextSource source =
      text_source(options.data.empty() ? download() : options.data, language.text, options.reading);
  if (options.val_data.empty()) check_text_field_is_used(source);
  const bool needs_only_ids =
      has_bare_gpt2_ids(source, language.tokenizer) &&
      (saved.is_null() ? openai_tokenizer_is_offline() : assumes_openai_tokenizer(model));
  const Tokenizer tokenizer = needs_only_ids ? tokenizer_of_openai_size()
                              : saved.is_null()
                                  ? tokenizer_for_data(language.tokenizer, source)
                                  : tokenizer_for_tuning(model, language.tokenizer, source);
  if (saved.is_null()) {
    std::visit([&](auto& network) { network.vocabulary = tokenizer.size(); }, model.network);
  }
  if (needs_only_ids) {
    notice("The ids are taken for GPT-2's; generate and export will fetch its tokenizer.");
  } else if (model.tokenizer.empty()) {
    model.tokenizer = tokenizer.to_text();
  }
  const TextData text = open_parts(source, tokenizer, model);
  if (!saved.is_null() && LanguageDescription::from_json(saved).dialogues && !text.dialogues) {
    notice("The saved model is of dialogues; without --dialogues it goes on as one of plain text.");
  }
  model.dialogues = text.dialogues;
  model.chat = model.chat || (text.dialogues && tokenizer.has_chat_template());
  Data data = data_of_text(source, text);
  data.fingerprint = fingerprint_of_windows(text, model.context);
  data.model = described(model.to_json());
  return data;
}

Data open_language_part(const std::function<std::string()>& download, const TrainOptions& options,
                        const ModelDescription& saved, const std::string& stored, Part part) {
  const auto model = LanguageDescription::from_json(json_of(saved));
  const bool is_own = options.data.empty();
  const std::string trained_on = is_own && stored == downloaded_data ? download() : stored;
  if (is_own && trained_on.empty()) throw InputError("name the text to score with --data");
  TextSource source =
      text_source(is_own ? trained_on : options.data, options.language.text, options.reading);
  std::error_code missing;
  if (source.encoding.empty() && (shown_name(source) == data_without_credentials(trained_on) ||
                                  std::filesystem::equivalent(source.path, trained_on, missing))) {
    source.encoding = model.encoding;
  }
  if (model.dialogues && !holds_tokens(source.path, source.rules)) source.dialogues = true;
  const bool needs_only_ids =
      assumes_openai_tokenizer(model) && has_bare_gpt2_ids(source, is_own ? "bpe" : "");
  const Tokenizer tokenizer =
      needs_only_ids ? tokenizer_of_openai_size() : tokenizer_of_model(model);
  if (!is_own && !needs_only_ids)
    check_tokens_fit_model(tokenizer, source, "score the text itself");

  if (part == Part::all) {
    return data_of_text(source,
                        open_undivided_text(source, tokenizer, static_cast<int>(model.context)));
  }
  const TextData text = open_parts(source, tokenizer, model);
  Data data = data_of_text(source, text);
  data.fingerprint = fingerprint_of_windows(text, model.context);
  return data;
}

DatasetPtr refuse_text_inputs(const TrainOptions& options, const ModelDescription& /*model*/,
                              const std::filesystem::path& /*file*/) {
  throw InputError("predict does not apply to the " + options.app +
                   " app; use generate, or eval with --data");
}

DataSource language_source(Architecture architecture,
                           const std::function<std::string()>& download) {
  const auto placeholder = [architecture](const TrainOptions& options) {
    return described(describe_language_model(architecture, options, {}).to_json());
  };
  return {std::bind_front(open_language_text, architecture, download),
          std::bind_front(open_language_part, download), refuse_text_inputs, placeholder,
          HoldOut::end_of_text};
}

}  // namespace
}  // namespace millrace::detail

millrace::DataSource millrace::gpt2_text_source(const std::function<std::string()>& download) {
  return detail::language_source(detail::Architecture::gpt2, download);
}

millrace::DataSource millrace::llama_text_source(const std::function<std::string()>& download) {
  return detail::language_source(detail::Architecture::llama, download);
}
