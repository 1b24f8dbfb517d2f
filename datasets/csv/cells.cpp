#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/csv/cell_forms.hpp>
#include <millrace/datasets/csv/cells.hpp>
#include <millrace/datasets/csv/date.hpp>
#include <millrace/datasets/csv/number.hpp>
#include <millrace/datasets/csv/rows.hpp>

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

/// The place of the word that makes this a row of totals, if it is the row's only word.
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

/// Whether `row` holds the sums of the other rows, in too many cells for chance or under a label
/// that is `All` or empty.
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

}  // namespace

CsvCells::CsvCells(const std::filesystem::path& data, const CsvOptions& options)
    : file_(table_name(data)), layout_(read_table(data, options, text_)), cells_(layout_.width) {
  // A row that is shorter than the others may have lost any of its cells.
  std::vector<CsvRow> first_rows = layout_.data.sample();
  std::erase_if(first_rows, [&](const CsvRow& row) { return !layout_.holds_data(row); });
  const std::size_t least_width = std::min(usual_width(first_rows), layout_.width);

  // Notes and totals wait, since only those that no sample follows are a footer.
  constexpr std::size_t longest_footer = 100;
  std::vector<CsvRow> waiting;
  CsvReader reader = layout_.data;
  for (CsvRow row; reader.next(row);) {
    if (!layout_.holds_data(row)) continue;
    const bool is_note = row.cells.size() == 1 && !is_number(row.cells[0]) &&
                         !is_date(row.cells[0]) &&
                         (row.width < least_width || !options.target_optional);
    const bool is_total = !options.target_optional && place_of_total(row);
    if (rows() > 0 && waiting.size() < longest_footer && (is_note || is_total)) {
      waiting.push_back(row);
      continue;
    }
    for (const CsvRow& earlier : std::exchange(waiting, {})) add(earlier, least_width);
    add(row, least_width);
  }
  std::vector<CsvRow> footer;
  for (const CsvRow& row : waiting) {
    // Where earlier rows have it, "Total" or "Average" is a category.
    const auto place = place_of_total(row);
    if (place && *place < cells_.size() &&
        std::ranges::count(cells_[*place], row.cells[*place]) > 0) {
      add(row, least_width);
    } else {
      footer.push_back(row);
    }
  }
  if (!footer.empty()) {
    layout_.left_out.push_back({fmt::format("text from {} {} on", row_word(), footer[0].line),
                                std::ssize(footer), "it is a note or a row of totals"});
  }
  if (!options.target_optional) drop_row_of_sums();
}

void CsvCells::drop_row_of_sums() {
  if (rows() < 3) return;
  for (const std::size_t row : {rows() - 1, std::size_t{0}}) {
    if (!sums_other_rows(cells_, row)) continue;
    layout_.left_out.push_back(
        {fmt::format("{} {}", row_word(), lines_[row]), 1, "it holds the sums of the other rows"});
    const auto place = static_cast<std::ptrdiff_t>(row);
    lines_.erase(lines_.begin() + place);
    for (auto& column : cells_) column.erase(column.begin() + place);
    return;
  }
}

void CsvCells::add(const CsvRow& row, std::size_t least_width) {
  layout_.check_width(row, least_width, file_);
  if ((rows() + 1) * cells_.size() > max_cells) {
    refuse(file_, "has more than the limit of {} cells; use fewer", max_cells);
  }
  lines_.push_back(row.line);
  for (std::size_t place = 0; place < cells_.size(); ++place) {
    cells_[place].push_back(row.cell(place));
  }
}

void CsvCells::drop_rows_without(const CsvColumn& target) {
  std::vector<std::string> dropped;
  std::size_t kept = 0;
  for (std::size_t row = 0; row < rows(); ++row) {
    if (is_gap_in_numbers(of(target)[row])) {
      dropped.push_back(std::to_string(lines_[row]));
      continue;
    }
    lines_[kept] = lines_[row];
    for (auto& column : cells_) column[kept] = column[row];
    ++kept;
  }
  if (kept == 0) {
    refuse(file_,
           "no row has a value for the target {}; fill it in, or name another column with --target",
           excerpt(target.name));
  }
  lines_.resize(kept);
  for (auto& column : cells_) column.resize(kept);
  if (dropped.empty()) return;
  layout_.left_out.push_back(
      {"rows", std::ssize(dropped),
       fmt::format("the target {} is missing on {}{} {}", excerpt(target.name), row_word(),
                   dropped.size() == 1 ? "" : "s", some_of(dropped))});
}

void CsvCells::refuse_cell(std::size_t row, const CsvColumn& column,
                           const std::string& problem) const {
  refuse(file_, "{}: {} {}", place_of(line(row), column), excerpt(of(column)[row]), problem);
}

}  // namespace millrace::detail
