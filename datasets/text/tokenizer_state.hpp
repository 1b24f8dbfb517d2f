#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <millrace/datasets/text/bpe.hpp>
#include <millrace/datasets/text/vocabulary.hpp>

namespace millrace {

/// A vocabulary, with the tables that apply it.
struct Tokenizer::State {
  explicit State(detail::Vocabulary from);

  /// `text` is UTF-8. It starts a document, unless it `carries_on` from a `last_cut`.
  void append(std::string_view text, std::vector<std::int32_t>& ids, bool carries_on = false) const;
  /// A place near the end of `text` where a cut changes no id, whatever follows; 0 if it finds
  /// none. Places that it tried when `text` was only `searched` bytes long are not tried again.
  std::size_t last_cut(std::string_view text, std::size_t searched) const;

  detail::Vocabulary vocabulary;
  std::string fingerprint;
  /// By id.
  std::vector<std::string> bytes;

 private:
  /// The longest added token that `text` starts with, or -1. A normalized one gives way to any
  /// other that overlaps it.
  std::int32_t added_at_start(std::string_view text) const;
  bool unnormalized_starts_within(std::string_view text, std::size_t length) const;
  /// For text between added tokens.
  bool needs_space(std::string_view text, bool is_first) const;
  void append_plain(std::string_view text, std::vector<std::int32_t>& ids) const;

  /// By first byte, the longest first.
  std::array<std::vector<detail::AddedToken>, 256> added_;
  std::size_t longest_added_ = 0;
  /// By code point, up to the highest that has an id.
  std::vector<std::int32_t> character_ids_;
  std::optional<detail::Bpe> bpe_;
};

}  // namespace millrace
