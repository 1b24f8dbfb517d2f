#pragma once

#include <string>

#include <millrace/datasets/csv/cells.hpp>
#include <millrace/datasets/table_encoding.hpp>

namespace millrace::detail {

enum class ColumnRole : std::uint8_t { feature, only_feature, target };

/// Why a column is no feature.
enum class Exclusion : std::uint8_t { none, empty, counter, id, text, many_categories };

struct ColumnGuess {
  /// With its name, kind and unit.
  ColumnEncoding encoding;
  Exclusion exclusion = Exclusion::none;
};

/// Tells what a column holds from all its cells. Throws InputError for a cell that does not fit the
/// numbers or dates around it.
ColumnGuess find_kind(const CsvCells& cells, const CsvColumn& column, ColumnRole role);

/// For `LeftOut::why`.
std::string reason_for(Exclusion exclusion);

}  // namespace millrace::detail
