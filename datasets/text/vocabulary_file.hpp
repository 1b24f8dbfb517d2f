#pragma once

// What the readers of Hugging Face's tokenizer files share. All of it throws InputError.

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <nlohmann/json.hpp>

#include <millrace/datasets/text/vocabulary.hpp>

namespace millrace::detail {

/// One of a tokenizer's files, which errors name.
class VocabularyFile {
 public:
  using Json = nlohmann::json;

  explicit VocabularyFile(std::filesystem::path path = {}) : path_(std::move(path)) {}

  std::string read() const;
  Json parse(std::string_view text) const;

  [[noreturn]] void damaged(const std::string& problem) const;
  /// Refuses the tokenizer for `feature` unless that is `supported`.
  void allow(bool supported, std::string_view feature) const;
  void forbid_flags(const Json& json, std::initializer_list<const char*> keys) const;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

/// Null if `json` is no object or lacks `key`.
const nlohmann::json& json_member(const nlohmann::json& json, std::string_view key);
/// Empty unless `json` is a string.
std::string json_text(const nlohmann::json& json);
bool json_flag(const nlohmann::json& json, bool otherwise = false);
/// -1 unless `json` is a whole number.
std::int64_t json_id(const nlohmann::json& json);

/// What the `post_processor` of a tokenizer.json puts around a single text. `size` is the
/// vocabulary's.
DocumentMarks read_post_processor(const nlohmann::json& processor, std::int64_t size,
                                  const VocabularyFile& file);

/// Replaces the vocabulary's by a text, or by a list of them with names, unless `json` is null.
void read_chat_templates(const nlohmann::json& json, Vocabulary& vocabulary);
/// Such a list of those in files of their own, which count before any other; else null.
nlohmann::json chat_templates_in(const ModelFiles& files);

// These are in vocabulary_words.cpp.

/// From a whole tokenizer.json. Empty for one of characters.
std::optional<WordRules> read_word_rules(const nlohmann::json& json, const VocabularyFile& file);

/// Refuses what would make its ids other than Hugging Face's.
void check_sentencepiece(const Vocabulary& vocabulary, const VocabularyFile& file);

/// The members of a tokenizer.json that have these names, as JSON.
struct WordSteps {
  std::string normalizer = "null", pre_tokenizer = "null", decoder = R"({"type":"Fuse"})";
};

WordSteps word_steps(const WordRules& rules);

}  // namespace millrace::detail
