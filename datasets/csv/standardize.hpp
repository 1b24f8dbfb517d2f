#pragma once

#include <span>
#include <vector>

#include <millrace/datasets/csv/column_values.hpp>

namespace millrace::detail {

/// Rows by their places.
using RowList = std::span<const std::size_t>;

/// Sets the column's centers and scales to the means and deviations over `rows`. A deviation is 0
/// if the number never changes.
void fit_moments(UsedColumn& column, RowList rows);

/// A `TableEncoding::whitening` for these rows. It has no input for what depends on the others, and
/// ignores the directions in which the rows do not vary, as the shortest least-squares fit does.
std::vector<std::vector<double>> fit_whitening(std::span<const UsedColumn> features, RowList rows);

/// [rows, inputs + 1], the target last. All arithmetic is in f64. `target` may be null.
std::vector<float> sample_values(std::span<const UsedColumn> features, const UsedColumn* target,
                                 const std::vector<std::vector<double>>& whitening);

}  // namespace millrace::detail
