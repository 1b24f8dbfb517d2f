#pragma once

#include <array>
#include <optional>
#include <string_view>

#include <millrace/datasets/table_encoding.hpp>

namespace millrace::detail {

inline constexpr std::array date_orders{DateOrder::year_first, DateOrder::day_first,
                                        DateOrder::month_first, DateOrder::month_year,
                                        DateOrder::season};

/// The days since 1970-01-01 UTC, with their fraction. A duration, or a time alone, counts
/// from that day. `order` settles a form such as 01/02/2024; `month_year` and `season` read their
/// own forms only.
std::optional<double> parse_date(std::string_view cell, DateOrder order);

/// Whether the cell is a date in any order.
bool is_date(std::string_view cell);

/// Whether a date has no run of four digits or more.
bool has_short_year(std::string_view cell);

/// Whether it has a date's parts, in whatever form: `4 janvier 2023`, `15-Jan`.
bool resembles_date(std::string_view cell);

}  // namespace millrace::detail
