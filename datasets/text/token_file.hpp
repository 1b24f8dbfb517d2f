#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <millrace/datasets/io/watched_file.hpp>

namespace millrace::detail {

// Millrace's token file is, in little-endian order: a TokenHeader, the tokenizer's text, the ids,
// the index of each conversation's first token in 64 bits, and a TokenTrailer.

constexpr std::string_view token_file_magic = "\x89MILLRACE-TOKENS";
constexpr std::uint32_t token_file_version = 1;

struct TokenHeader {
  std::array<char, 16> magic{};
  std::uint32_t version = token_file_version;
  std::uint16_t id_bytes = 2;
  std::uint16_t dialogues = 0;
  std::array<char, 16> fingerprint{};
  /// In the cache: a digest of the state of the text's files.
  std::array<char, 16> stamp{};
  std::uint64_t tokenizer_bytes = 0;
};

struct TokenTrailer {
  std::uint64_t tokens = 0;
  /// Those from here on are the data's own val part.
  std::uint64_t train_tokens = 0;
  /// How many stand for a character that the vocabulary lacks.
  std::uint64_t unknown_tokens = 0;
  std::uint64_t conversations = 0;
};

/// By its header; or, as nanoGPT's have none, by the name `.bin` and a start that is not text.
bool is_token_file(const std::filesystem::path& path);
/// The same for a file that starts with `head`.
bool starts_as_token_file(std::string_view head, const std::filesystem::path& name);

/// A token file of Millrace, llm.c, nanoGPT or NumPy. Many threads read it at once. Throws
/// InputError, or Error once the file has changed.
class TokenFile {
 public:
  explicit TokenFile(std::filesystem::path path, std::string cure = put_the_file_back);

  const std::filesystem::path& path() const { return path_; }
  std::int64_t modified() const { return file_.modified(); }
  bool is_millrace() const { return header_.magic[0] != 0; }
  bool dialogues() const { return header_.dialogues != 0; }
  std::string_view fingerprint() const { return {header_.fingerprint.data(), 16}; }
  std::string_view stamp() const { return {header_.stamp.data(), 16}; }
  /// Empty if it stores none.
  std::string tokenizer_text() const;

  std::int64_t size() const { return static_cast<std::int64_t>(trailer_.tokens); }
  std::int64_t train_size() const { return static_cast<std::int64_t>(trailer_.train_tokens); }
  std::int64_t unknown_count() const { return static_cast<std::int64_t>(trailer_.unknown_tokens); }
  /// Ascending, and below `size()`.
  std::vector<std::int64_t> conversation_starts() const;

  /// Throws if an id is not below `limit`.
  void read(std::int64_t first, std::span<std::int32_t> ids, std::int32_t limit) const;

 private:
  void parse_millrace();
  void parse_foreign(std::string_view head);
  void require(bool sound) const;

  std::filesystem::path path_;
  WatchedFile file_;
  TokenHeader header_;
  TokenTrailer trailer_;
  /// Where the ids begin in the file.
  std::int64_t ids_at_ = 0;
};

}  // namespace millrace::detail
