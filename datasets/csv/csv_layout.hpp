#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <millrace/datasets/csv/rows.hpp>
#include <millrace/datasets/io/text_file.hpp>

namespace millrace::detail {

struct CsvColumn {
  /// Its place in a row, from 0.
  std::size_t index = 0;
  std::string name;
  /// What stands above the name in a header of two levels.
  std::string group;
};

struct CsvLayout {
  /// Stands before the first row of data.
  CsvReader data;
  /// Without cells if there is none.
  CsvRow header;
  /// Without an index column and empty ones. The names differ from each other.
  std::vector<CsvColumn> columns;
  /// Places left of `width` that have no name and seem to hold nothing.
  std::vector<std::size_t> empty_columns;
  std::size_t width = 0;
  std::vector<LeftOut> left_out;
  /// False under the rules of version 1, which knew only numbers.
  bool may_hold_text = true;

  /// False for a comment, and for the header again, as in files that were joined.
  bool holds_data(const CsvRow& row) const;
  /// Throws InputError for a row of fewer than `least` cells, or with one outside the columns.
  void check_width(const CsvRow& row, std::size_t least, const std::filesystem::path& file) const;
};

/// Such as "line 2, column 1 ('area')", for a message.
std::string place_of(std::int64_t line, const CsvColumn& column);

/// Throws InputError for a file that is not text, or is too long.
inline std::string read_table_text(const std::filesystem::path& file,
                                   const TextDecoding& decoding) {
  return read_text_file(file, 1024, decoding, "save the table as CSV");
}

/// Tells titles, the header and data apart. Throws InputError.
CsvLayout find_csv_layout(CsvReader reader, const std::filesystem::path& file,
                          const CsvOptions& options = {});

}  // namespace millrace::detail
