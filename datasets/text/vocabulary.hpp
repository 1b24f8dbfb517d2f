#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <millrace/datasets/text/word_rules.hpp>
#include <millrace/datasets/tokenizer.hpp>

namespace millrace::detail {

/// The ids of two neighbours, and of the token that replaces them.
struct TokenMerge {
  std::int32_t left = 0;
  std::int32_t right = 0;
  std::int32_t joined = 0;
};

/// A token that is found in a text by its name, before any other rule applies.
struct AddedToken {
  std::int32_t id = 0;
  /// Whether Hugging Face may leave it out of decoded text.
  bool special = true;
  /// Hugging Face looks for such tokens only in the text between the other added ones.
  bool normalized = false;
};

/// All that defines a tokenizer.
struct Vocabulary {
  TokenizerKind kind = TokenizerKind::characters;
  /// By id, as Hugging Face spells them. None is empty.
  std::vector<std::string> names;
  /// The earlier is applied first.
  std::vector<TokenMerge> merges;
  /// In the order of their ids.
  std::vector<AddedToken> added;
  SpecialTokens special;
  DocumentMarks marks;
  /// Special tokens that Millrace has no use for, and keeps for Hugging Face: those with a role,
  /// by a key such as "mask_token", and the "additional_special_tokens".
  std::map<std::string, std::int32_t> other_roles;
  std::vector<std::int32_t> extra_specials;
  /// Of BPE.
  WordRules words;
  /// In Jinja; empty for none.
  std::string chat_template;
  /// Those beside the default one, by a name such as "tool_use".
  std::map<std::string, std::string> named_templates;
  /// The keys of `token_roles` for which another token stands in. A template does not see them.
  std::set<std::string> unset_roles;
};

struct TokenRole {
  /// As in `tokenizer_config.json`.
  const char* key;
  std::int32_t SpecialTokens::* id;
  /// In a vocabulary of characters.
  const char* name;
};

inline constexpr std::array<TokenRole, 4> token_roles{{
    {"pad_token", &SpecialTokens::padding, "<|pad|>"},
    {"unk_token", &SpecialTokens::unknown, "<|unk|>"},
    {"bos_token", &SpecialTokens::start, "<|start|>"},
    {"eos_token", &SpecialTokens::separator, "<|sep|>"},
}};

/// Appends the four special tokens of a vocabulary of characters.
void add_character_specials(Vocabulary& vocabulary);

Tokenizer make_tokenizer(Vocabulary vocabulary);

// These are in vocabulary_input.cpp, and throw InputError.

/// The path of a model's file, if it has one of that name.
using ModelFiles = std::function<std::optional<std::filesystem::path>(const std::string& name)>;

/// Empty if there is neither `tokenizer.json`, nor `vocab.json` with `merges.txt`.
std::optional<Vocabulary> read_vocabulary(const ModelFiles& files);
Vocabulary parse_vocabulary(std::string_view text, const std::filesystem::path& origin);

// These are in vocabulary_output.cpp.

/// Hugging Face's `tokenizer.json`, with the roles of the special tokens as one more member.
std::string vocabulary_text(const Vocabulary& vocabulary);
void save_vocabulary(const Vocabulary& vocabulary, const std::filesystem::path& folder);

// This is in nanogpt_meta.cpp.

/// The characters in the `meta.pkl` of `folder`, under their own ids, and then the special tokens.
/// Empty if there is no such file or it lists none. Throws InputError.
std::optional<Tokenizer> read_nanogpt_meta(const std::filesystem::path& folder);

}  // namespace millrace::detail
