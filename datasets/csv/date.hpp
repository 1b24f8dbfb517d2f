#pragma once

#include <array>
#include <optional>
#include <string_view>

#include <millrace/datasets/table_encoding.hpp>

namespace millrace::detail {

inline constexpr std::array date_orders{DateOrder::year_first, DateOrder::day_first,
                                        DateOrder::month_first};

/// The days since 1970-01-01 UTC, with their fraction. A time alone is one of that day. `order`
/// matters only for a cell whose form leaves it open, such as 01/02/2024.
std::optional<double> parse_date(std::string_view cell, DateOrder order);

/// Whether the cell is a date in any order.
bool is_date(std::string_view cell);

}  // namespace millrace::detail
