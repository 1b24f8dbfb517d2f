#include <algorithm>
#include <map>

#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/csv/number.hpp>
#include <millrace/datasets/csv/rows.hpp>

namespace millrace::detail {
namespace {

std::int64_t line_ends_in(std::string_view text) {
  const auto feeds = std::ranges::count(text, '\n');
  return feeds > 0 ? feeds : std::ranges::count(text, '\r');
}

std::int64_t digits_in(std::string_view cell) {
  return std::ranges::count_if(cell, [](char letter) { return letter >= '0' && letter <= '9'; });
}

/// The count of digits that stand in cells which are numbers.
std::int64_t digits_freed(const CsvReader& reader) {
  std::int64_t digits = 0;
  int parted = 0;
  int unparted = 0;
  for (const auto& row : reader.sample()) {
    if (row.cells.size() < 2 && reader.delimiter() != '\n') {
      unparted += digits_in(row.cells[0]) > 0 ? 1 : 0;
    } else if (reader.delimiter() != ' ' || is_number(row.cells[0]) || is_number(row.cells[1])) {
      ++parted;
      for (const auto cell : row.cells) digits += is_number(cell) ? digits_in(cell) : 0;
    }
  }
  // Blanks also stand inside cells, so they must part most rows, and near their start.
  return reader.delimiter() == ' ' && parted <= unparted ? 0 : digits;
}

/// The count of the first rows that have the usual width, if that is at least `least_width`.
std::ptrdiff_t even_rows(const CsvReader& reader, std::size_t least_width) {
  const auto rows = reader.sample();
  const std::size_t width = usual_width(rows);
  return width < least_width ? 0 : std::ranges::count(rows, width, &CsvRow::width);
}

/// Blanks also free the numbers in `1 Mar 2024` and `12 kg`. They part the cells only if they make
/// more even rows than `rival` does, or leave nothing but numbers, or nearly so where it finds
/// none.
bool blanks_part_cells(const CsvReader& blanks, const CsvReader& rival, std::size_t least_width) {
  const auto rows = blanks.sample();
  const auto are_numbers = [&](double share) {
    const auto is_numeric = [&](const CsvRow& row) {
      return static_cast<double>(std::ranges::count_if(row.cells, is_number)) >=
             share * static_cast<double>(row.cells.size());
    };
    return 2 * std::ranges::count_if(rows, is_numeric) > std::ssize(rows);
  };
  const auto lead = even_rows(blanks, 2) - even_rows(rival, least_width);
  return lead > 0 || are_numbers(1) || (lead == 0 && digits_freed(rival) == 0 && are_numbers(0.75));
}

}  // namespace

std::string undoubled_quotes(std::string text) {
  for (auto at = text.find("\"\""); at != std::string::npos; at = text.find("\"\"", at + 1)) {
    text.erase(at, 1);
  }
  return text;
}

std::string plain_text(std::string_view cell) {
  std::string text;
  for (std::size_t i = 0; i < cell.size(); ++i) {
    if (cell.substr(i).starts_with("\"\"") || cell.substr(i).starts_with("\r\n")) ++i;
    text += cell[i];
  }
  return text;
}

std::size_t usual_width(std::span<const CsvRow> rows) {
  std::map<std::size_t, int> counts;
  std::size_t usual = 0;
  for (const auto& row : rows) {
    const int count = ++counts[row.width];
    if (count >= counts[usual]) usual = row.width;
  }
  return usual;
}

bool CsvReader::ends_cell(std::size_t at) const {
  if (at == text_.size()) return true;
  const char letter = text_[at];
  return letter == delimiter_ || letter == '\n' || letter == '\r' ||
         (letter == '\t' && delimiter_ == ' ');
}

std::size_t CsvReader::after_blanks(std::size_t at) const {
  while (at < text_.size() && (text_[at] == ' ' || (text_[at] == '\t' && delimiter_ != '\t'))) ++at;
  return at;
}

std::string_view CsvReader::take_cell() {
  text_.remove_prefix(after_blanks(0));
  // Excel's ="007" keeps a cell as it was typed.
  const std::size_t open = text_.starts_with("=\"") ? 1 : 0;
  if (text_.substr(open).starts_with('"') || text_.starts_with('\'')) {
    const char quote = text_[open];
    std::size_t close = text_.find(quote, open + 1);
    while (close < text_.size() - 1 && text_[close + 1] == quote)
      close = text_.find(quote, close + 2);
    if (close != std::string_view::npos) {
      const std::string_view cell = text_.substr(open + 1, close - open - 1);
      const std::size_t end = delimiter_ == ' ' ? close + 1 : after_blanks(close + 1);
      const std::int64_t lines = line_ends_in(cell);
      if (ends_cell(end) && (quote == '"' || lines == 0)) {
        if (count_ == Count::lines) line_ += lines;
        text_.remove_prefix(end);
        return trimmed(cell);
      }
    }
  }
  std::size_t end = 0;
  while (!ends_cell(end)) ++end;
  const std::string_view cell = text_.substr(0, end);
  text_.remove_prefix(end);
  return trimmed(cell);
}

bool CsvReader::take_delimiter() {
  if (text_.empty()) return false;
  const bool row_ends = text_[0] == '\n' || text_[0] == '\r';
  std::size_t length = text_.starts_with("\r\n") ? 2 : 1;
  // Python's csv module writes this on Windows unless it is told not to.
  if (text_.starts_with("\r\r\n")) length = 3;
  text_.remove_prefix(length);
  if (row_ends) ++line_;
  return !row_ends;
}

bool CsvReader::next(CsvRow& row) {
  row.cells.clear();
  while (row.cells.empty() && !text_.empty()) {
    row.line = line_;
    for (bool more = true; more; more = take_delimiter()) {
      const std::string_view cell = take_cell();
      if (row.cells.size() <= max_columns) {
        row.cells.push_back(cell);
      } else if (!cell.empty()) {
        row.cells.back() = cell;
      }
    }
    row.width = row.cells.size();
    row.padded = row.cells.back().empty() && delimiter_ != ' ';
    while (!row.cells.empty() && row.cells.back().empty()) row.cells.pop_back();
    if (delimiter_ == ' ') row.width = row.cells.size();
  }
  return !row.cells.empty();
}

std::vector<CsvRow> CsvReader::sample() const {
  constexpr std::size_t max_rows = 200;
  constexpr std::size_t enough_bytes = 4U << 20U;
  CsvReader ahead = *this;
  std::vector<CsvRow> rows;
  for (CsvRow row; rows.size() < max_rows && ahead.next(row);) {
    rows.push_back(row);
    if (text_.size() - ahead.text_.size() > enough_bytes) break;
  }
  return rows;
}

CsvReader open_rows(std::string_view text, const CsvOptions& options) {
  const std::string_view first = text.substr(text.starts_with('"') ? 1 : 0);
  if (first.size() > 4 && same_letters(first.substr(0, 4), "sep=") &&
      std::string_view(",;\t| :~^").find(first[4]) != std::string_view::npos) {
    return {text.substr(std::min(text.find_first_of("\r\n"), text.size())), first[4]};
  }
  const bool decimal_comma = options.decimal == Decimal::comma;
  const bool may_be_one_column = options.features.size() == 1 && options.target_optional;
  const bool may_hold_text = options.decoding.rules != ReadingRules::version_1;
  CsvReader best(text, ',');
  // This stands if no delimiter frees a number.
  for (const char delimiter : std::string_view(may_hold_text ? "\t;|" : "")) {
    if (even_rows({text, delimiter}, 2) > even_rows(best, 2)) best = {text, delimiter};
  }
  std::int64_t most = 0;
  for (const char delimiter : std::string_view(decimal_comma ? "\t;|\n, " : "\t;|,\n ")) {
    if (delimiter == '\n' && !may_be_one_column) continue;
    const CsvReader reader(text, delimiter);
    const auto digits = digits_freed(reader);
    if (digits <= most) continue;
    if (delimiter == ' ' && may_hold_text &&
        !blanks_part_cells(reader, best, may_be_one_column ? 1 : 2)) {
      continue;
    }
    best = reader;
    most = digits;
  }
  return best;
}

}  // namespace millrace::detail
