#include <filesystem>
#include <optional>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/download.hpp>
#include <millrace/datasets/text/data_files.hpp>
#include <millrace/datasets/text/text_listing.hpp>
#include <millrace/datasets/text/tokenizer_clues.hpp>
#include <millrace/stages/run_folder.hpp>
#include <millrace/training/text/tokenizer_choice.hpp>

namespace millrace::detail {
namespace {

Tokenizer openai_tokenizer() {
  try {
    return Tokenizer::load("hf:openai-community/gpt2");
  } catch (const DownloadError& error) {
    throw InputError(
        fmt::format("GPT-2's tokenizer is needed, and --tokenizer can name a folder with its "
                    "tokenizer.json, or its vocab.json and merges.txt: {}",
                    error.what()));
  }
}

/// For token files that bring no tokenizer of their own. `whose` is that of `assumed`.
void check_tokens_may_be_of(const AssumedTokenizer& assumed, const char* whose,
                            const TextSource& tokens, const char* advice) {
  const auto clue = clue_against(assumed, folder_of_tokens(tokens));
  if (!clue) return;
  throw InputError(fmt::format("the tokens of {} may not be {}, because {}; {}", shown_name(tokens),
                               whose, *clue, advice));
}

Tokenizer tokenizer_at(const std::filesystem::path& path) {
  if (!exists(path) && !path.string().starts_with("hf:")) {
    throw InputError(
        "--tokenizer must be char, bpe, or the path of a tokenizer or a saved model; " +
        path.string() + " does not exist");
  }
  if (path.extension() != ".h5" && path.extension() != ".safetensors" &&
      !exists(RunFolder(path).config())) {
    return Tokenizer::load(path);
  }
  return tokenizer_of_model(
      LanguageDescription::from_json(load_language_model(path.string()).about.model));
}

Tokenizer fitted_to(const LanguageDescription& model, Tokenizer tokenizer) {
  if (tokenizer.size() <= model.vocabulary()) return tokenizer;
  throw InputError(
      fmt::format("the tokenizer's vocabulary has {} tokens, but the model's only {}; use the "
                  "tokenizer that the model was trained with",
                  tokenizer.size(), model.vocabulary()));
}

void check_characters_are_known(const Tokenizer& tokenizer, const TextSource& source) {
  const std::optional<Tokenizer> own = tokenizer_of(source);
  std::string examples;
  int missing = 0;
  for (std::int32_t id = 0; own && id < own->size(); ++id) {
    const std::string_view character = own->bytes(id);
    const bool is_known = tokenizer.decode(tokenizer.encode(character)) == character;
    if (is_known || ++missing > 5 || static_cast<unsigned char>(character[0]) < ' ') continue;
    examples += fmt::format(" '{}'", character);
  }
  if (missing == 0) return;
  throw InputError(fmt::format(
      "the vocabulary of {} differs from the saved model's, which lacks {} of its characters{}{}; "
      "train a new model, or name the saved one with --tokenizer to read them as unknown",
      shown_name(source), missing, examples.empty() ? "" : ", such as", examples));
}

}  // namespace

Option tokenizer_option(std::string& tokenizer) {
  return {&tokenizer,
          "--tokenizer",
          "KIND",
          "char, bpe for GPT-2's, or the path of a tokenizer or a saved model",
          {.effect = Effect::none, .is_path = true, .or_names = "char|bpe"}};
}

std::filesystem::path folder_of_tokens(const TextSource& source) {
  const TextListing listing = list_text(source.path);
  return listing.folder.empty() ? source.path.parent_path() : listing.folder;
}

std::string kind_name(const Tokenizer& tokenizer) {
  return tokenizer.kind() == TokenizerKind::bpe ? "bpe" : "char";
}

Tokenizer tokenizer_for_data(const std::string& name, const TextSource& source) {
  if (!name.empty() && name != "char" && name != "bpe") return tokenizer_at(name);
  if (name == "bpe" && !holds_tokens(source.path, source.rules)) return openai_tokenizer();
  const std::optional<Tokenizer> own = tokenizer_of(source);
  if (!name.empty() && name != (own ? kind_name(*own) : "bpe")) {
    throw InputError(
        fmt::format("the tokens of {} are not of a {} vocabulary; leave out --tokenizer",
                    shown_name(source), name));
  }
  if (own) return *own;
  if (name.empty()) {
    check_tokens_may_be_of(
        openai_gpt2, "GPT-2's", source,
        "name their tokenizer with --tokenizer PATH, or pass --tokenizer bpe if they are");
  }
  return openai_tokenizer();
}

Tokenizer tokenizer_of_model(const LanguageDescription& model) {
  if (!model.tokenizer.empty()) {
    return fitted_to(model, Tokenizer::from_text(model.tokenizer, "the saved model's tokenizer"));
  }
  if (model.is_llama() && !model.tokenizer_doubt.empty()) {
    throw InputError(
        "the saved model has no tokenizer; put its tokenizer.json beside its config.json, or in "
        "train name it with --tokenizer. AutoTokenizer.from_pretrained(FOLDER).save_pretrained("
        "FOLDER) makes one from a tokenizer.model");
  }
  const std::string doubt = openai_gpt2.fits(model.vocabulary())
                                ? model.tokenizer_doubt
                                : fmt::format("its vocabulary has {} tokens and OpenAI's {}",
                                              model.vocabulary(), openai_gpt2.size);
  if (doubt.empty()) return openai_tokenizer();
  throw InputError(fmt::format(
      "the saved model has no tokenizer, and OpenAI's cannot be assumed, because {}; put its "
      "tokenizer.json, or its vocab.json and merges.txt, beside its config.json, or in train name "
      "them with --tokenizer",
      doubt));
}

void check_tokens_fit_model(const Tokenizer& tokenizer, const TextSource& source,
                            const char* advice) {
  if (source.rules == ReadingRules::version_1 || !holds_tokens(source.path, source.rules) ||
      tokenizer_of(source))
    return;
  check_tokens_may_be_of({tokenizer.size(), tokenizer.fingerprint()}, "the saved model's", source,
                         advice);
}

Tokenizer tokenizer_for_tuning(const LanguageDescription& model, const std::string& name,
                               const TextSource& source) {
  if (model.tokenizer.empty() && !name.empty()) {
    return fitted_to(model, tokenizer_for_data(name, source));
  }
  Tokenizer tokenizer = tokenizer_of_model(model);
  const bool is_path = !name.empty() && name != "char" && name != "bpe";
  // A resumed run still has the option, perhaps after its files have gone.
  if (is_path && !std::filesystem::exists(name) && !name.starts_with("hf:")) {
    notice(name + " does not exist; using the saved model's tokenizer.");
  } else if (is_path && source.rules == ReadingRules::version_1) {
    // Those rules took less from a tokenizer's files, so the same files may now give another.
    notice("This run keeps the tokenizer that is stored in it, and does not read " + name + ".");
  } else if (is_path ? tokenizer_at(name).fingerprint() != tokenizer.fingerprint()
                     : !name.empty() && name != kind_name(tokenizer)) {
    throw InputError(
        fmt::format("the vocabulary of --tokenizer {} differs from the saved model's ({}, {} "
                    "tokens); leave the option out, or train a new model",
                    name, kind_name(tokenizer), tokenizer.size()));
  }
  if (name.empty()) {
    check_tokens_fit_model(
        tokenizer, source,
        "train a new model, or name the saved one with --tokenizer too if they are");
  }
  if (!is_path && tokenizer.kind() == TokenizerKind::characters &&
      !holds_tokens(source.path, source.rules)) {
    check_characters_are_known(tokenizer, source);
  }
  return tokenizer;
}

}  // namespace millrace::detail
