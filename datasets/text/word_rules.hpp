#pragma once

// How a BPE tokenizer cuts text into the words that it merges within.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace millrace::detail {

/// Stored fingerprints hold the numbers of these two enums.
enum class WordSplit : std::uint8_t {
  gpt2,
  /// SmolLM's: each digit is a word, and GPT-2's rule cuts the rest.
  digits,
  llama3,
  /// Llama 2's: no words. The symbols are characters, or bytes where a character has no token.
  sentencepiece
};

/// Where a SentencePiece tokenizer puts a space before the text.
enum class SpacePrefix : std::uint8_t {
  never,
  /// At the start of a document, unless it has one.
  first,
  /// There and after each added token, unless it has one.
  always,
  /// In the same places, even if it has one. This is a normalizer's `Prepend`.
  regardless
};

struct WordRules {
  WordSplit split = WordSplit::gpt2;
  SpacePrefix prefix = SpacePrefix::never;
  /// A word that is a token is that token, whatever the merges would give.
  bool ignores_merges = false;
  /// Control bytes that have no token are left out, as they are where there is no `unk_token`.
  bool drops_controls = false;

  bool operator==(const WordRules&) const = default;
};

/// How SentencePiece spells a space.
inline constexpr std::string_view space_mark = "\u2581";

/// As a tokenizer.json has it.
inline constexpr const char* llama3_pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

/// The byte that SentencePiece gives a name such as "<0x0A>"; -1 for any other name.
int byte_of_token(const std::string& name);

/// `text` is UTF-8 and not empty, and `split` is byte-level.
std::size_t first_word_length(WordSplit split, std::string_view text);

/// True only if a word ends between these two characters, and the text on each side splits as it
/// would alone. It knows the common cases, not all. `split` is byte-level.
bool surely_between_words(WordSplit split, char32_t before, char32_t after);

}  // namespace millrace::detail
