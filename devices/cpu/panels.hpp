#pragma once

#include <cstdint>

#include <millrace/devices/cpu/convolution/loops.hpp>

namespace millrace::cpu {

/// A matmul's left operand: element (row, k) is at start[row * row_step + k * depth_step].
struct LeftOperand {
  const float* start;
  std::int64_t row_step;
  std::int64_t depth_step = 1;
};

/// A matmul's right operand, [depth, columns], copied into the order in which the tiles read it.
class Panels {
 public:
  /// Any instruction set's panels fit into so many columns.
  static constexpr std::int64_t padded(std::int64_t columns) {
    return (columns + loops::widest_panel - 1) / loops::widest_panel * loops::widest_panel;
  }

  /// `room` holds depth * padded(columns) values.
  static Panels of(loops::Rows<const float> matrix, std::int64_t depth, std::int64_t columns,
                   float* room);
  /// The same for a matrix that lies as [columns, depth].
  static Panels of_transposed(loops::Rows<const float> matrix, std::int64_t depth,
                              std::int64_t columns, float* room);

  /// result [rows, columns] = left [rows, depth] times the first rows and columns of this matrix.
  void multiply(const LeftOperand& left, std::int64_t rows, std::int64_t depth,
                std::int64_t columns, loops::Rows<float> result, bool accumulate = false) const;

 private:
  /// Zeroes the last panel if it will not be filled.
  Panels(float* room, std::int64_t depth, std::int64_t columns);

  const float* start_;
  std::int64_t width_ = loops::panel_width();
  std::int64_t depth_;
};

}  // namespace millrace::cpu
