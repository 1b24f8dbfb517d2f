#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace millrace::detail {

/// Converts text to UTF-8, in pieces if need be. The locale plays no part.
class Utf8Converter {
 public:
  struct Result {
    std::size_t taken = 0;
    /// Whether the rest starts with a bad byte, and not just with part of a character.
    bool bad = false;
  };

  explicit Utf8Converter(const std::string& encoding);

  /// Whether iconv knows the encoding. If not, nothing else may be called.
  bool known() const { return handle_ != nullptr; }
  Result append(std::string_view bytes, std::string& text);
  /// Appends what an encoding with combining marks still holds back at the end.
  void finish(std::string& text);

 private:
  std::unique_ptr<void, void (*)(void*)> handle_;
};

/// The encoding that a byte order mark at the start of `bytes` names, or null.
const char* marked_encoding(std::string_view bytes);

/// iconv's name for an encoding as a user may spell it; UTF-8 for none. Throws InputError.
std::string encoding_name(const std::string& spelling);

/// Decodes a file from its start, in the encoding that its byte order mark names, or else
/// `encoding`, or else UTF-8. Throws InputError, with the file and the offset of a bad byte.
class FileDecoder {
 public:
  /// `head` is the start of the file.
  FileDecoder(std::filesystem::path file, std::string_view head, const std::string& encoding);

  /// Appends the whole characters of `bytes` to `text`, without the mark, and returns how many
  /// bytes they took. The next call starts with the rest; `at_end`, there must be none.
  std::size_t append(std::string_view bytes, bool at_end, std::string& text);

  bool is_utf8() const { return !converter_; }
  /// Of the next byte.
  std::int64_t offset() const { return offset_; }
  std::int64_t line() const { return line_; }
  /// Only for UTF-8, which has no state between characters.
  void skip_to(std::int64_t offset, std::int64_t line) {
    offset_ = offset;
    line_ = line;
  }

 private:
  std::filesystem::path file_;
  std::string encoding_;
  bool is_marked_;
  /// Empty for UTF-8.
  std::optional<Utf8Converter> converter_;
  std::int64_t offset_ = 0;
  std::int64_t line_ = 1;
};

/// For a file that should be text, but holds zero bytes.
[[noreturn]] void refuse_zero_bytes(const std::filesystem::path& file);

}  // namespace millrace::detail
