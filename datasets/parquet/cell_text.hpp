#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include <millrace/datasets/csv.hpp>
#include <millrace/datasets/parquet/parquet_file.hpp>

namespace millrace::detail {

/// A value as pandas writes it into a CSV file; empty for a null or NaN. With `duration_scale`, an
/// integer is a duration in units of 10^-scale seconds.
std::string cell_text(const ParquetBatch& batch, std::size_t row, const ParquetColumn& column,
                      std::optional<int> duration_scale = {}, Decimal decimal = Decimal::point);

}  // namespace millrace::detail
