#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include <millrace/datasets/text/vocabulary.hpp>

namespace millrace::detail {

/// BPE over bytes, as in GPT-2, or over characters, as in SentencePiece. A word of n bytes takes
/// time n log n.
class Bpe {
 public:
  explicit Bpe(const Vocabulary& vocabulary);

  /// The bytes that a token's name stands for.
  std::string bytes_of(const std::string& name) const;
  /// `text` is UTF-8. Throws InputError if one of its bytes has no token.
  void append(std::string_view text, std::vector<std::int32_t>& ids) const;
  /// True only if a cut between these two characters changes no id.
  bool may_cut(char32_t before, char32_t after) const;

 private:
  struct Rule {
    std::int32_t left = -1;
    std::int32_t right = -1;
    std::int32_t joined = -1;
    /// -1 in an empty slot.
    std::int32_t rank = -1;
  };
  struct Scratch;

  void index_bytes(const Vocabulary& vocabulary);
  void index_characters(const Vocabulary& vocabulary);
  /// Where the rule for a pair is, or would go.
  std::size_t slot_of(std::int32_t left, std::int32_t right) const;
  std::size_t word_length(std::string_view text) const;
  void split_into_symbols(std::string_view word, Scratch& scratch) const;
  void append_word(std::string_view word, Scratch& scratch, std::vector<std::int32_t>& ids) const;

  /// Tells a thread's cache of words whose it is.
  std::uint64_t serial_;
  WordRules words_;
  std::array<std::int32_t, 256> byte_ids_{};
  /// A hash table with linear probing, whose size is a power of two.
  std::vector<Rule> rules_;
  /// With `ignores_merges`: all tokens, by their bytes.
  std::unordered_map<std::string, std::int32_t> whole_words_;
  /// Of SentencePiece: the tokens of one character, and the pairs of characters that a merge joins.
  std::unordered_map<char32_t, std::int32_t> character_ids_;
  std::unordered_set<std::uint64_t> seams_;
};

}  // namespace millrace::detail
