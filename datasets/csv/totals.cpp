#include <algorithm>
#include <cmath>

#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/csv/cell_forms.hpp>
#include <millrace/datasets/csv/number.hpp>
#include <millrace/datasets/csv/totals.hpp>

namespace millrace::detail {
namespace {

/// A sum that does not pass all of its terms may be chance, as among zeros or signed numbers.
bool is_sum_of_column(const std::vector<std::string_view>& column, std::size_t row, char mark) {
  const double total = parse_number(column[row], mark).value_or(0);
  double sum = 0;
  for (std::size_t other = 0; other < column.size(); ++other) {
    if (other == row) continue;
    const double term = parse_number(column[other], mark).value_or(0);
    if (std::abs(term) >= std::abs(total)) return false;
    sum += term;
  }
  return std::abs(sum - total) < 1e-6 * std::abs(total);
}

}  // namespace

std::optional<std::size_t> place_of_total(const CsvRow& row) {
  const auto is_text = [](auto cell) { return !is_gap_in_numbers(cell) && !is_number(cell); };
  if (std::ranges::count_if(row.cells, is_text) != 1) return std::nullopt;
  const auto word = std::ranges::find_if(row.cells, is_text);
  if (!is_one_of(word->substr(0, word->find(':')),
                 {"total", "totals", "grand total", "sum", "average", "mean"})) {
    return std::nullopt;
  }
  return word - row.cells.begin();
}

bool sums_other_rows(const std::vector<std::vector<std::string_view>>& columns, std::size_t row) {
  constexpr std::size_t least_terms = 8;
  std::size_t numbers = 0;
  std::size_t sums = 0;
  bool has_label = false;
  for (const auto& column : columns) {
    const std::string_view cell = column[row];
    if (is_number(cell)) {
      ++numbers;
      sums += is_sum_of_column(column, row, '.') || is_sum_of_column(column, row, ',') ? 1 : 0;
    } else if (is_one_of(cell, {"", "all"})) {
      has_label = has_label || std::ranges::count(column, cell) == 1;
    }
  }
  // Beside sums, a row of totals may have means.
  if (has_label) return sums > 0 && 2 * sums >= numbers;
  return 2 * sums > numbers && sums * (columns[0].size() - 1) >= least_terms;
}

}  // namespace millrace::detail
