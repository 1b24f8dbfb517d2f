#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include <millrace/datasets/csv/csv_layout.hpp>

namespace millrace::detail {

/// A table's cells as text, by column. It holds the text that they view.
class CsvCells {
 public:
  /// Throws InputError.
  CsvCells(const std::filesystem::path& data, const CsvOptions& options);
  CsvCells(const CsvCells&) = delete;
  CsvCells& operator=(const CsvCells&) = delete;

  const std::filesystem::path& file() const { return file_; }
  const CsvLayout& layout() const { return layout_; }
  /// What is in the file and in none of the cells.
  const std::vector<LeftOut>& left_out() const { return layout_.left_out; }

  std::size_t rows() const { return lines_.size(); }
  std::int64_t line(std::size_t row) const { return lines_[row]; }
  std::string_view row_word() const {
    return layout_.columns.empty() ? "line" : layout_.columns[0].row_word;
  }
  /// Throws InputError for a column that was not read.
  const std::vector<std::string_view>& of(const CsvColumn& column) const {
    if (!column.unread.empty()) refuse_unread(column, file_);
    return cells_[column.index];
  }

  /// Drops the rows that have a gap in `target`, and lists them. Throws InputError if all have.
  void drop_rows_without(const CsvColumn& target);

  /// Throws InputError with the cell's place and text before `problem`.
  [[noreturn]] void refuse_cell(std::size_t row, const CsvColumn& column,
                                const std::string& problem) const;

 private:
  void add(const CsvRow& row, std::size_t least_width);
  void drop_row_of_sums();

  std::filesystem::path file_;
  std::string text_;
  CsvLayout layout_;
  std::vector<std::int64_t> lines_;
  std::vector<std::vector<std::string_view>> cells_;  // by place
};

}  // namespace millrace::detail
