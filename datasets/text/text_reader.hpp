#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <string>

#include <millrace/base/detail/encoding.hpp>
#include <millrace/datasets/io/input_file.hpp>
#include <millrace/datasets/reading.hpp>
#include <millrace/datasets/text/text_place.hpp>

namespace millrace::detail {

constexpr std::size_t text_block_bytes = std::size_t{1} << 18U;

/// What a file that starts with `head` is, such as "a zip archive"; empty if it may be text.
std::string_view kind_other_than_text(std::string_view head);

/// Reads a text file of any size as UTF-8, with no byte order mark and with every line ending in
/// LF. Throws InputError.
class TextReader {
 public:
  TextReader(InputFile input, const TextDecoding& decoding,
             std::size_t block_bytes = text_block_bytes);

  const std::filesystem::path& path() const { return input_.path(); }
  /// Appends the whole characters of the next block, perhaps none. False once all are read.
  bool read(std::string& text);

  /// How many bytes of text it has given.
  std::int64_t given() const { return given_; }
  /// The place before the last `unread` of them. It must not lie before one asked for earlier.
  TextPlace place(std::size_t unread);
  /// Goes on from a place that an earlier reader of the same file gave. `text` is all that this one
  /// has given, and becomes what it has given from there on.
  void skip_to(const TextPlace& place, std::string& text);

 private:
  /// Reads the first block, and returns the decoder for the file.
  FileDecoder start(const TextDecoding& decoding);
  bool can_seek() const { return input_.known_size() >= 0 && decoder_.is_utf8(); }
  void fill();
  void append_lines(std::string_view decoded, std::string& text);

  InputFile input_;
  std::size_t block_bytes_;
  /// The bytes that are read but not decoded.
  std::string raw_;
  bool at_end_ = false;
  bool finished_ = false;
  bool after_return_ = false;
  FileDecoder decoder_;
  std::int64_t given_ = 0;
  /// Of the blocks that a place may yet lie in.
  std::deque<BlockStart> starts_;
};

}  // namespace millrace::detail
