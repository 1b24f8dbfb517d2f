#include <algorithm>
#include <array>
#include <charconv>
#include <limits>
#include <span>
#include <string>

#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/csv/number.hpp>

namespace millrace::detail {
namespace {

using Words = std::span<const std::string_view>;

constexpr auto minus_signs = std::to_array<std::string_view>({"-", "\u2212", "\u2013"});
constexpr auto currencies =
    std::to_array<std::string_view>({"$", "\u20AC", "\u00A3", "\u00A5", "\u20B9"});
constexpr auto separators =
    std::to_array<std::string_view>({",", ".", " ", "'", "\u00A0", "\u202F", "\u2009", "\u2019"});

bool is_digit(char letter) {
  return letter >= '0' && letter <= '9';
}

/// Removes one of `words` from the front of `text` and returns it; empty if none is there.
std::string_view take(std::string_view& text, Words words) {
  for (const auto word : words) {
    if (!text.starts_with(word)) continue;
    text = trimmed(text.substr(word.size()));
    return word;
  }
  return {};
}

bool take_last(std::string_view& text, Words words) {
  const auto word = std::ranges::find_if(words, [&](auto end) { return text.ends_with(end); });
  if (word == words.end()) return false;
  text = trimmed(text.substr(0, text.size() - word->size()));
  return true;
}

/// Moves the digits at the front of `text` to `plain` and returns their count.
std::size_t take_digits(std::string_view& text, std::string& plain) {
  const std::size_t count = std::ranges::find_if_not(text, is_digit) - text.begin();
  plain += text.substr(0, count);
  text.remove_prefix(count);
  return count;
}

/// A number as C writes it, but not `inf` or `nan`.
std::optional<double> parse_plain(std::string_view text) {
  if (text.empty() || !(is_digit(text.back()) || text.back() == '.')) return std::nullopt;
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (end != text.data() + text.size()) return std::nullopt;
  if (error == std::errc{}) return value;
  return text.find('-', 1) == std::string_view::npos ? std::numeric_limits<double>::infinity() : 0;
}

std::optional<double> parse_unsigned(std::string_view text, char mark) {
  std::string plain;
  std::size_t group = take_digits(text, plain);
  // Groups of three digits follow one of one to three; in India all but the last have two.
  if (group >= 1 && group <= 3 && plain[0] != '0' && !text.starts_with(mark)) {
    std::string_view rest = text;
    const std::string_view separator = take(rest, separators);
    while (!separator.empty() && text.starts_with(separator)) {
      text.remove_prefix(separator.size());
      group = take_digits(text, plain);
      if (group != 3 && (group != 2 || !text.starts_with(','))) return std::nullopt;
    }
    if (!separator.empty() && (group != 3 || !(text.empty() || text.starts_with(mark)))) {
      return std::nullopt;
    }
  }
  if (text.starts_with(mark)) {
    text.remove_prefix(1);
    plain += '.';
    if (take_digits(text, plain) == 0 && mark == ',') return std::nullopt;
  }
  if (!text.empty() && text[0] != 'e' && text[0] != 'E') return std::nullopt;
  return parse_plain(plain.append(text));
}

}  // namespace

std::optional<double> parse_number(std::string_view cell, char mark) {
  if (mark == '.') {
    if (const auto value = parse_plain(cell)) return value;
  }
  if (same_letters(cell, "true")) return 1;
  if (same_letters(cell, "false")) return 0;

  bool has_currency = !take(cell, currencies).empty();
  bool negative = cell.size() > 2 && cell.starts_with('(') && cell.ends_with(')');
  const bool has_brackets = negative;
  if (has_brackets) {
    cell = trimmed(cell.substr(1, cell.size() - 2));
  } else if (cell.starts_with('+')) {
    cell.remove_prefix(1);
  } else {
    // Accounting programs put the sign last.
    negative = !take(cell, minus_signs).empty() || take_last(cell, minus_signs);
  }
  has_currency = has_currency || !take(cell, currencies).empty() || take_last(cell, currencies);
  // Excel's accounting format writes zero as a dash.
  if (cell.empty() && has_currency && negative && !has_brackets) return 0;
  const bool percent = !has_currency && take_last(cell, std::array{std::string_view("%")});
  const auto value = parse_unsigned(cell, mark);
  if (!value) return std::nullopt;
  return (negative ? -*value : *value) / (percent ? 100 : 1);
}

bool is_number(std::string_view cell) {
  return parse_number(cell, '.') || parse_number(cell, ',');
}

std::string_view symbol_in(std::string_view cell) {
  if (cell.empty() || (is_digit(cell.front()) && is_digit(cell.back()))) return {};
  for (const auto currency : currencies) {
    if (cell.find(currency) != std::string_view::npos) return currency;
  }
  return cell.find('%') == std::string_view::npos ? "" : "%";
}

bool is_missing(std::string_view cell) {
  static constexpr auto words = std::to_array<std::string_view>(
      {"", "?", ".", "-", "na", "n/a", "<na>", "\\N", "nan", "null", "none", "inf", "infinity",
       "#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?"});
  if (cell.starts_with('-') || cell.starts_with('+')) cell.remove_prefix(1);
  return std::ranges::any_of(words, [&](auto word) { return same_letters(cell, word); });
}

}  // namespace millrace::detail
