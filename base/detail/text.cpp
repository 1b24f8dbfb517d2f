#include <algorithm>
#include <array>
#include <charconv>

#include <fmt/format.h>

#include <millrace/base/detail/text.hpp>

namespace millrace::detail {
using namespace std::string_view_literals;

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
  return names.size() > shown ? fmt::format("{} and {} more", text, names.size() - shown) : text;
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
