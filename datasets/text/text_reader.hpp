#pragma once

#include <filesystem>
#include <string>

#include <millrace/base/detail/encoding.hpp>
#include <millrace/datasets/io/input_file.hpp>
#include <millrace/datasets/reading.hpp>

namespace millrace::detail {

constexpr std::size_t text_block_bytes = std::size_t{1} << 18U;

/// What a file that starts with `head` is, such as "a zip archive"; empty if it may be text.
std::string_view kind_other_than_text(std::string_view head);

/// Reads a text file of any size as UTF-8, with no byte order mark and with every line ending in
/// LF. Throws InputError.
class TextReader {
 public:
  TextReader(const std::filesystem::path& file, const TextDecoding& decoding,
             std::size_t block_bytes = text_block_bytes);

  const std::filesystem::path& path() const { return input_.path(); }
  /// Appends the whole characters of the next block, perhaps none. False once all are read.
  bool read(std::string& text);

 private:
  /// Reads the first block, and returns the decoder for the file.
  FileDecoder start(const TextDecoding& decoding);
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
};

}  // namespace millrace::detail
