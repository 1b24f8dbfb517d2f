#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include <millrace/datasets/csv/rows.hpp>

namespace millrace::detail {

/// The place of the word that makes this a row of totals, if it is the row's only word.
std::optional<std::size_t> place_of_total(const CsvRow& row);

/// Whether `row` holds the sums of the other rows, in too many cells for chance or under a label
/// that is `All` or empty.
bool sums_other_rows(const std::vector<std::vector<std::string_view>>& columns, std::size_t row);

}  // namespace millrace::detail
