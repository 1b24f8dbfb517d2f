#include <system_error>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/utf8.hpp>
#include <millrace/datasets/hub.hpp>
#include <millrace/datasets/io/local_path.hpp>
#include <millrace/datasets/text/tokenizer_state.hpp>
#include <millrace/datasets/tokenizer.hpp>

namespace millrace {
namespace {
namespace fs = std::filesystem;

constexpr std::string_view replacement_character = "\uFFFD";

void require_utf8(std::string_view text) {
  if (const std::size_t valid = detail::valid_utf8_length(text); valid < text.size()) {
    throw InputError(
        fmt::format("the text is not valid UTF-8 at byte {}; convert it to UTF-8", valid));
  }
}

bool is_openai_model(const std::string& model) {
  return model.starts_with("openai-community/gpt2") || model == "distilbert/distilgpt2";
}

/// Whether the ids are known to be the same without the file, so that a cache which was filled by
/// hand, or keeps no record of what the hub lacks, serves without a network.
bool can_do_without(const std::string& model, const std::string& file, bool has_tokenizer_json) {
  // All forms of OpenAI's tokenizer agree, and its settings add nothing.
  if (is_openai_model(model)) return file != "vocab.json" && file != "merges.txt";
  if (file == "chat_template.jinja") return true;
  return has_tokenizer_json && file == "added_tokens.json";  // which repeats a part of that
}

std::optional<detail::Vocabulary> vocabulary_on_hub(const std::string& model) {
  bool has_tokenizer_json = false;
  return detail::read_vocabulary([&](const std::string& name) -> std::optional<fs::path> {
    if (name == "additional_chat_templates") return std::nullopt;  // no folder can be listed
    // Transformers writes a template's file only beside a tokenizer.json.
    if (name == "chat_template.jinja" && (!has_tokenizer_json || is_openai_model(model))) {
      return std::nullopt;
    }
    try {
      auto file = fetch_hub_file_if_there(model, name);
      has_tokenizer_json = has_tokenizer_json || (file && name == "tokenizer.json");
      return file;
    } catch (const NoNetworkError& error) {
      if (can_do_without(model, name, has_tokenizer_json)) return std::nullopt;
      if (!has_tokenizer_json) throw;
      throw NoNetworkError(fmt::format("{}. If {} has no {}, one run with the network records that",
                                       error.what(), model, name));
    }
  });
}

std::optional<detail::Vocabulary> vocabulary_on_disk(const fs::path& source) {
  std::error_code error;
  detail::require_local_path(source, "a tokenizer");
  if (!fs::exists(source, error)) detail::refuse(source, "does not exist; check the path");
  const bool is_folder = fs::is_directory(source, error);
  const bool is_pair = source.filename() == "vocab.json" || source.filename() == "merges.txt";
  return detail::read_vocabulary([&](const std::string& name) {
    if (!is_folder && name == "tokenizer.json") {
      return is_pair ? std::nullopt : std::optional(source);
    }
    const fs::path file = (is_folder ? source : source.parent_path()) / name;
    return fs::exists(file, error) ? std::optional(file) : std::nullopt;
  });
}

}  // namespace

void detail::add_character_specials(Vocabulary& vocabulary) {
  for (const TokenRole& role : token_roles) {
    const auto id = static_cast<std::int32_t>(vocabulary.names.size());
    vocabulary.names.emplace_back(role.name);
    vocabulary.added.push_back({.id = id});
    vocabulary.special.*role.id = id;
  }
}

Tokenizer detail::make_tokenizer(Vocabulary vocabulary) {
  return Tokenizer(std::make_shared<const Tokenizer::State>(std::move(vocabulary)));
}

Tokenizer::Tokenizer(std::shared_ptr<const State> state) : state_(std::move(state)) {}

Tokenizer Tokenizer::of_characters(std::string_view text) {
  require_utf8(text);
  detail::CharacterSet characters;
  characters.add(text);
  detail::Vocabulary vocabulary;
  detail::add_character_specials(vocabulary);
  detail::for_each_character(
      characters.text(), [&](char32_t code) { vocabulary.names.push_back(detail::utf8_of(code)); });
  return detail::make_tokenizer(std::move(vocabulary));
}

Tokenizer Tokenizer::load(const fs::path& source) {
  if (std::optional<Tokenizer> tokenizer = load_if_there(source)) return *std::move(tokenizer);
  detail::refuse(source,
                 "is not a tokenizer; name a folder or a model with tokenizer.json, or with "
                 "vocab.json and merges.txt");
}

std::optional<Tokenizer> Tokenizer::load_if_there(const fs::path& source) {
  const std::string& name = source.native();
  auto vocabulary =
      name.starts_with("hf:") ? vocabulary_on_hub(name.substr(3)) : vocabulary_on_disk(source);
  if (!vocabulary) return std::nullopt;
  return detail::make_tokenizer(std::move(*vocabulary));
}

Tokenizer Tokenizer::from_text(std::string_view text, const fs::path& origin) {
  return detail::make_tokenizer(detail::parse_vocabulary(text, origin));
}

TokenizerKind Tokenizer::kind() const {
  return state_->vocabulary.kind;
}

std::int32_t Tokenizer::size() const {
  return static_cast<std::int32_t>(state_->bytes.size());
}

SpecialTokens Tokenizer::special() const {
  return state_->vocabulary.special;
}

const DocumentMarks& Tokenizer::document_marks() const {
  return state_->vocabulary.marks;
}

const std::string& Tokenizer::fingerprint() const {
  return state_->fingerprint;
}

std::vector<std::int32_t> Tokenizer::encode(std::string_view text) const {
  require_utf8(text);
  std::vector<std::int32_t> ids;
  state_->append(text, ids);
  return ids;
}

std::string_view Tokenizer::bytes(std::int32_t id) const {
  if (id < 0 || id >= size()) {
    throw InputError(fmt::format(
        "the id {} is out of range for a vocabulary of {} tokens; use the tokenizer that made it",
        id, size()));
  }
  return state_->bytes[id];
}

std::string Tokenizer::decode(std::span<const std::int32_t> ids) const {
  std::string text;
  for (const std::int32_t id : ids) text += bytes(id);
  return text;
}

bool Tokenizer::adds_prefix_space() const {
  return state_->vocabulary.words.prefix != detail::SpacePrefix::never;
}

bool Tokenizer::has_chat_template() const {
  return !state_->vocabulary.chat_template.empty();
}

std::string Tokenizer::to_text() const {
  return detail::vocabulary_text(state_->vocabulary);
}

void Tokenizer::save(const fs::path& folder) const {
  detail::save_vocabulary(state_->vocabulary, folder);
}

TextDecoder::TextDecoder(Tokenizer tokenizer) : tokenizer_(std::move(tokenizer)) {}

std::string TextDecoder::next(std::int32_t id) {
  held_ += tokenizer_.bytes(id);
  std::string text;
  std::string_view rest = held_;
  while (!rest.empty()) {
    const detail::Utf8Character character = detail::first_character(rest);
    if (character.state == detail::Utf8Character::State::cut_off) break;
    text += character.whole() ? rest.substr(0, character.length) : replacement_character;
    rest.remove_prefix(character.length);
  }
  held_.erase(0, held_.size() - rest.size());
  return text;
}

std::string TextDecoder::finish() {
  return std::string(std::exchange(held_, {}).empty() ? "" : replacement_character);
}

}  // namespace millrace
