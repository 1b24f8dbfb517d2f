#pragma once

#include <charconv>
#include <concepts>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <millrace/base/printable.hpp>

namespace millrace::detail {

/// In UTF-8.
constexpr std::string_view byte_order_mark = "\uFEFF";

/// Without the blanks around it, no-break spaces and stray byte order marks included.
std::string_view trimmed(std::string_view text);

/// Whether two texts differ in nothing but the case of ASCII letters.
bool same_letters(std::string_view a, std::string_view b);

/// Whether `text` has the same letters as one of `words`.
bool is_one_of(std::string_view text, std::initializer_list<std::string_view> words);
/// Whether one of `words` stands in `name` with no letter next to it.
bool name_has_word(const std::string& name, std::initializer_list<std::string_view> words);

/// With ASCII capitals made small.
std::string lower_case(std::string_view text);

/// The value of a text that is all digits, or those and `.0` as data frames write them.
std::optional<std::int64_t> whole_number(std::string_view text);

/// The value of a text that is one number of that type, and nothing else.
template <class Number>
std::optional<Number> parse_exactly(std::string_view text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

/// The first `shown` of `names` with commas between them, for a message.
std::string some_of(const std::vector<std::string>& names, std::size_t shown = 6);

/// The same for what `name_of` gives for each of `items`.
template <class Items, std::invocable<typename Items::value_type> Name>
std::string some_of(const Items& items, Name name_of) {
  std::vector<std::string> names;
  names.reserve(items.size());
  for (const auto& item : items) names.push_back(std::invoke(name_of, item));
  return some_of(names);
}

/// The start of UTF-8 `text`, in quotes and on one line, for a message.
std::string excerpt(std::string_view text);

}  // namespace millrace::detail
