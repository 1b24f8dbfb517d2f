#pragma once

#include <vector>

#include <millrace/datasets/csv/cells.hpp>
#include <millrace/datasets/table_encoding.hpp>

namespace millrace::detail {

/// A file's column, and how to read it.
struct UsedColumn {
  CsvColumn source;
  ColumnEncoding encoding;
  /// For each row: the number, the days, or the category's place. NaN for a gap, and for a category
  /// that the encoding lacks.
  std::vector<double> values;
};

/// Fills in each column's `values`, its symbol, and the order of its dates. Throws InputError.
void read_columns(const CsvCells& cells, Decimal decimal, std::vector<UsedColumn>& columns);

}  // namespace millrace::detail
