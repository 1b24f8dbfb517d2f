#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace millrace::detail {

/// Whether the cell is empty, or says in any column that a value is missing: `NA`, `?`, `null`...
bool is_gap(std::string_view cell);

/// Those, and what may be a category elsewhere: `None`, `-`, `#DIV/0!`... Infinity is no gap.
bool is_gap_in_numbers(std::string_view cell);

/// `true`, `yes`, `t`, `y` and `1`, or their opposites, in any letter case.
std::optional<bool> parse_boolean(std::string_view cell);

/// Such as `12.5 kg` or `USD 3`. A bare number has an empty unit.
struct Quantity {
  std::string_view number, unit;
};

std::optional<Quantity> parse_quantity(std::string_view cell);

/// The cell with 0 for each number, as `0h 0m` for `1h 30m`. None for what is rather a name or a
/// code: `A17`, `17.jpg`, `555-123-4567`.
std::optional<std::string> form_of_measurement(std::string_view cell);

}  // namespace millrace::detail
