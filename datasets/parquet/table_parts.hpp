#pragma once

// The files of a Parquet table, and the columns that each of them stands for.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <millrace/datasets/parquet/parquet_file.hpp>
#include <millrace/datasets/reading.hpp>

namespace millrace::detail {

/// None unless `data` is a Parquet file, a folder with some, a list or an address. Throws
/// InputError if a folder's files are not the parts of one table.
std::vector<ObjectPtr> find_table_parts(const std::string& data, std::vector<LeftOut>& left_out);

/// A column of the table, as one part holds it.
struct TableField {
  /// Empty for an index that has none.
  std::string name;
  /// As `CsvColumn::unread`.
  std::string_view unread;
  /// Where the values are stored. Without it, they are `constant`, or count from `start`.
  std::optional<std::size_t> column;
  std::string constant;
  std::int64_t start = 0, step = 0;
  /// For integers that pandas means as durations: their unit is 10^-scale seconds.
  std::optional<int> duration_scale;
};

/// First those in the names of folders below `data`, as `year=2024/`, then pandas' index, and then
/// the others.
std::vector<TableField> table_fields(const ParquetFile& part, std::string_view data);

}  // namespace millrace::detail
