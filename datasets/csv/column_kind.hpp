#pragma once

#include <string_view>

#include <millrace/datasets/csv/cells.hpp>
#include <millrace/datasets/table_encoding.hpp>

namespace millrace::detail {

enum class ColumnRole : std::uint8_t { feature, only_feature, target };

struct ColumnGuess {
  /// With its name, kind and unit.
  ColumnEncoding encoding;
  /// Why it is no feature, for `LeftOut::why`; empty if it is one.
  std::string_view exclusion;
};

/// Tells what a column holds from all its cells. Throws InputError for a cell that does not fit the
/// numbers or dates around it.
ColumnGuess find_kind(const CsvCells& cells, const CsvColumn& column, ColumnRole role);

}  // namespace millrace::detail
