#include <algorithm>
#include <array>

#include <millrace/base/detail/encoding.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/detail/utf8.hpp>
#include <millrace/datasets/io/file_kind.hpp>
#include <millrace/datasets/io/input_file.hpp>
#include <millrace/datasets/io/mounted_tree.hpp>
#include <millrace/datasets/io/text_file.hpp>

namespace millrace::detail {
namespace {
using namespace std::string_view_literals;

/// Runs of `ReadingRules::version_1` took zero bytes for UTF-16, and each line that is not UTF-8
/// for Windows-1252.
std::string text_of_version_1(std::string_view bytes, const std::filesystem::path& file) {
  std::string text;
  const std::string_view head = bytes.substr(0, 4096);
  std::array<std::size_t, 2> zeros{};
  for (std::size_t i = 0; i < head.size(); ++i) zeros.at(i % 2) += head[i] == '\0' ? 1 : 0;
  const auto [fewer, more] = std::minmax(zeros[0], zeros[1]);
  const bool is_wide =
      marked_encoding(head) != nullptr || (more > head.size() / 4 && fewer <= head.size() / 16);
  if (bytes.starts_with(byte_order_mark)) {
    bytes.remove_prefix(byte_order_mark.size());
  } else if (is_wide) {
    FileDecoder(file, head, zeros[0] == more ? "utf-16be" : "utf-16le").append(bytes, true, text);
    return text;
  }
  Utf8Converter western("WINDOWS-1252");
  const auto is_ascii = [](unsigned char byte) { return byte < 0x80; };
  while (!bytes.empty()) {
    const std::size_t ascii = std::ranges::find_if_not(bytes, is_ascii) - bytes.begin();
    std::string_view line = bytes.substr(0, bytes.find_first_of("\r\n", ascii));
    bytes.remove_prefix(line.size());
    if (valid_utf8_length(line) == line.size()) {
      text += line;
      continue;
    }
    for (std::size_t taken = 0; (taken = western.append(line, text).taken) < line.size();) {
      text += "\uFFFD";
      line.remove_prefix(taken + 1);
    }
  }
  return text;
}

}  // namespace

std::string to_utf8(std::string_view bytes, const std::filesystem::path& file,
                    const TextDecoding& decoding) {
  std::string text;
  if (decoding.rules == ReadingRules::version_1) {
    text = text_of_version_1(bytes, file);
  } else {
    FileDecoder(file, bytes, decoding.encoding).append(bytes, true, text);
  }
  // DOS programs end a file with Ctrl-Z, and some others pad it with zeros.
  text.resize(text.find_last_not_of("\x1a\0"sv) + 1);
  if (text.find('\0') != std::string::npos) refuse_zero_bytes(file);
  return text;
}

std::string read_text_file(const std::filesystem::path& file, int mebibytes,
                           const TextDecoding& decoding, std::string_view cure) {
  if (const auto member = tree::mounted_content(file)) {
    if (std::ssize(*member) > std::int64_t{mebibytes} << 20U || !kind_of_file(*member).empty()) {
      refuse(file, "is not plain text of up to {} MiB; unpack the archive, or {}", mebibytes, cure);
    }
    return to_utf8(*member, file, decoding);
  }
  InputFile input(file);
  if (const std::string_view kind = kind_of_file(input.head()); !kind.empty()) {
    refuse(file, "is {}; {}", kind, cure);
  }
  return to_utf8(as_text(input.read_all(mebibytes)), file, decoding);
}

}  // namespace millrace::detail
