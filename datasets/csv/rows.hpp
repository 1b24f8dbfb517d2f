#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include <millrace/datasets/csv.hpp>

namespace millrace::detail {

/// A row is cut off after one cell more than this.
constexpr std::size_t max_columns = 100'000;
constexpr std::size_t max_cells = std::size_t{1} << 28U;
constexpr std::size_t max_table_mebibytes = 1024;

struct CsvRow {
  /// Where it starts, from 1.
  std::int64_t line = 0;
  /// Trimmed and out of their quotes, with inner quotes still doubled. The last is not empty.
  std::vector<std::string_view> cells;
  /// Whether empty cells followed.
  bool padded = false;
  /// The count of cells, with those.
  std::size_t width = 0;

  std::string_view cell(std::size_t column) const {
    return column < cells.size() ? cells[column] : std::string_view();
  }
};

/// Cuts text into rows, passing over those with no content. A copy reads on from the same place.
/// A quote that does not enclose a whole cell is plain text, so cutting never fails.
class CsvReader {
 public:
  /// What `CsvRow::line` counts. They differ where a cell has several lines.
  enum class Count : std::uint8_t { lines, rows };

  /// The delimiter ' ' stands for any run of blanks, and '\n' for none.
  CsvReader(std::string_view text, char delimiter, Count count = Count::lines)
      : text_(text), delimiter_(delimiter), count_(count) {}

  char delimiter() const { return delimiter_; }
  bool next(CsvRow& row);
  /// The next rows, enough to tell the layout, without moving on.
  std::vector<CsvRow> sample() const;

 private:
  bool ends_cell(std::size_t at) const;
  std::size_t after_blanks(std::size_t at) const;
  std::string_view take_cell();
  /// Returns whether another cell follows in this row.
  bool take_delimiter();

  std::string_view text_;
  char delimiter_;
  Count count_;
  std::int64_t line_ = 1;
};

/// A cell's text with its inner quotes single.
std::string undoubled_quotes(std::string text);
/// Also with LF for CR LF.
std::string plain_text(std::string_view cell);

/// The `CsvRow::width` that most rows have.
std::size_t usual_width(std::span<const CsvRow> rows);

/// A reader with the delimiter that a `sep=` line names, or else the one that frees most numbers.
CsvReader open_rows(std::string_view text, const CsvOptions& options);

}  // namespace millrace::detail
