#pragma once

#include <optional>
#include <string_view>

namespace millrace::detail {

/// The value of a trimmed cell if `mark` ('.' or ',') is the decimal mark. It may be infinite.
/// Thousands separators must stand where they belong, so most cells fit one mark only.
std::optional<double> parse_number(std::string_view cell, char mark);

/// Whether the cell is a number with either mark.
bool is_number(std::string_view cell);

/// The percent or currency sign in a number; empty if it has none.
std::string_view symbol_in(std::string_view cell);

/// Whether the cell is empty or says that a value is missing or not finite: `NA`, `?`, `inf`...
bool is_missing(std::string_view cell);

}  // namespace millrace::detail
