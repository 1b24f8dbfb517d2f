#include <algorithm>

#include <millrace/devices/cpu/panels.hpp>

namespace millrace::cpu {

Panels::Panels(float* room, std::int64_t depth, std::int64_t columns)
    : start_(room), depth_(depth) {
  const std::int64_t rest = columns % width_;
  if (rest != 0) std::fill_n(room + ((columns - rest) * depth), width_ * depth, 0.0F);
}

Panels Panels::of(loops::Rows<const float> matrix, std::int64_t depth, std::int64_t columns,
                  float* room) {
  // A few rows at a time, so that the matrix is read in about the order in which it lies.
  constexpr std::int64_t rows_at_once = 8;
  const Panels panels(room, depth, columns);
  const std::int64_t width = panels.width_;
  for (std::int64_t row = 0; row < depth; row += rows_at_once) {
    for (std::int64_t column = 0; column < columns; column += width) {
      loops::copy_rows(matrix[row] + column, matrix.step, std::min(rows_at_once, depth - row),
                       std::min(width, columns - column), room + (column * depth) + (row * width),
                       width);
    }
  }
  return panels;
}

Panels Panels::of_transposed(loops::Rows<const float> matrix, std::int64_t depth,
                             std::int64_t columns, float* room) {
  const Panels panels(room, depth, columns);
  const std::int64_t width = panels.width_;
  for (std::int64_t first = 0; first < columns; first += width) {
    loops::transpose(matrix[first], matrix.step, std::min(width, columns - first), depth,
                     room + (first * depth), width);
  }
  return panels;
}

void Panels::multiply(const LeftOperand& left, std::int64_t rows, std::int64_t depth,
                      std::int64_t columns, loops::Rows<float> result, bool accumulate) const {
  const loops::Span all{0, 0, depth};
  loops::multiply_block({.left = {left.start, left.row_step},
                         .left_step = left.depth_step,
                         .right = start_,
                         .right_step = width_,
                         .panel_step = width_ * depth_,
                         .result = result,
                         .rows = rows,
                         .columns = columns,
                         .spans = {&all, 1},
                         .accumulate = accumulate});
}

}  // namespace millrace::cpu
