#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <millrace/datasets/csv/rows.hpp>

namespace millrace::detail {

struct CsvColumn {
  /// Its place in a row, from 0.
  std::size_t index = 0;
  std::string name;
  /// What stands above the name in a header of two levels.
  std::string group;
  /// Why its cells were not read, for `LeftOut::why`; empty if they were.
  std::string_view unread;
  /// What messages number the rows by.
  std::string_view row_word = "line";
};

/// Gives each column a name of one line that no earlier one has.
class ColumnNamer {
 public:
  std::string name_for(std::string wanted);

 private:
  std::map<std::string, int> uses_;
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
  /// Whether no row can be a comment or a header.
  bool is_all_data = false;

  /// False for a comment, and for the header again, as in files that were joined.
  bool holds_data(const CsvRow& row) const;
  /// Throws InputError for a row of fewer than `least` cells, or with one outside the columns.
  void check_width(const CsvRow& row, std::size_t least, const std::filesystem::path& file) const;
};

/// Such as "line 2, column 1 ('area')", for a message.
std::string place_of(std::int64_t line, const CsvColumn& column);

/// Tells titles, the header and data apart. Throws InputError.
CsvLayout find_csv_layout(CsvReader reader, const std::filesystem::path& file,
                          const CsvOptions& options = {});

/// Reads a text file, or Parquet, into `text`, which the result views. Throws InputError.
CsvLayout read_table(const std::filesystem::path& data, const CsvOptions& options,
                     std::string& text);

/// What messages call the table.
std::filesystem::path table_name(const std::filesystem::path& data);

[[noreturn]] void refuse_unread(const CsvColumn& column, const std::filesystem::path& file);

}  // namespace millrace::detail
