#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <format>
#include <optional>

#include <millrace/datasets/io/encoding.hpp>
#include <millrace/datasets/io/input_file.hpp>
#include <millrace/datasets/io/text.hpp>
#include <millrace/datasets/text/utf8.hpp>

namespace millrace::detail {
namespace {
using namespace std::string_view_literals;

constexpr std::string_view byte_order_mark = "\uFEFF";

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
                           const TextDecoding& decoding) {
  InputFile input(file);
  if (const std::string_view kind = kind_of_file(input.head()); !kind.empty()) {
    refuse(file, std::format("is {}; name a file of plain text or CSV", kind));
  }
  return to_utf8(as_text(input.read_all(mebibytes)), file, decoding);
}

std::string_view trimmed(std::string_view text) {
  static constexpr std::array blanks{" "sv,      "\t"sv,     "\r"sv,     "\n"sv,         "\u00A0"sv,
                                     "\u202F"sv, "\u200B"sv, "\u3000"sv, byte_order_mark};
  const auto is_plain = [](char letter) { return letter > ' ' && letter < '\x7f'; };
  for (std::size_t before = 0; !text.empty() && before != text.size();) {
    if (is_plain(text.front()) && is_plain(text.back())) break;
    before = text.size();
    for (const auto blank : blanks) {
      if (text.starts_with(blank)) text.remove_prefix(blank.size());
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
  }
  return text;
}

bool same_letters(std::string_view a, std::string_view b) {
  const auto lower = [](char letter) {
    return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
  };
  return std::ranges::equal(a, b, {}, lower, lower);
}

bool name_has_word(const std::string& name, std::initializer_list<std::string_view> words) {
  const std::string lower = lower_case(name);
  for (std::size_t at = 0, end = 0; at < lower.size(); at = end + 1) {
    end = std::min(lower.find_first_not_of("abcdefghijklmnopqrstuvwxyz", at), lower.size());
    if (is_one_of(std::string_view(lower).substr(at, end - at), words)) return true;
  }
  return false;
}

bool is_one_of(std::string_view text, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words,
                             [&](std::string_view word) { return same_letters(text, word); });
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lower;
}

std::optional<std::int64_t> whole_number(std::string_view text) {
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || text.starts_with('-')) return std::nullopt;
  const std::string_view rest = text.substr(end - text.data());
  const bool zeros =
      rest.find_first_of(".,") == 0 && rest.find_first_not_of('0', 1) == std::string_view::npos;
  // Three zeros may follow a thousands separator.
  return rest.empty() || (zeros && rest.size() != 4) ? std::optional(value) : std::nullopt;
}

std::string some_of(const std::vector<std::string>& names, std::size_t shown) {
  std::string text;
  for (std::size_t i = 0; i < std::min(names.size(), shown); ++i) {
    text += (i == 0 ? "" : ", ") + names[i];
  }
  return names.size() > shown ? std::format("{} and {} more", text, names.size() - shown) : text;
}

std::string excerpt(std::string_view text) {
  std::size_t length = std::min<std::size_t>(text.size(), 40);
  const auto continues = [](unsigned char byte) { return (byte & 0xc0U) == 0x80; };
  while (length < text.size() && continues(text[length])) ++length;
  std::string start(text.substr(0, length));
  std::ranges::replace_if(start, [](unsigned char byte) { return byte < ' '; }, ' ');
  return "'" + start + (length < text.size() ? "...'" : "'");
}

}  // namespace millrace::detail
