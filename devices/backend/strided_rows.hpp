#pragma once

#include <array>
#include <cstdint>

#include <millrace/devices/general_ops.hpp>

namespace millrace::backend {

/// A block that lies in two tensors, each with its own strides, as rows that are as long as they
/// can be. Kernels use it too.
class StridedRows {
 public:
  /// In the two tensors.
  struct Pair {
    std::int64_t first = 0, second = 0;
  };

  StridedRows(const Shape& block, const ops::Strides& first, const ops::Strides& second) {
    extents_.fill(1);
    int merged = -1;
    for (int axis = block.rank() - 1; axis >= 0; --axis) {
      if (block[axis] == 1) continue;
      const bool goes_on = merged >= 0 &&
                           first[axis] == strides_[merged].first * extents_[merged] &&
                           second[axis] == strides_[merged].second * extents_[merged];
      if (!goes_on) strides_[++merged] = {first[axis], second[axis]};
      extents_[merged] *= block[axis];
    }
    rows_ = block.elements() / width();
  }
  explicit StridedRows(const ops::StridedCopy& op)
      : StridedRows(op.extents, op.from.strides, op.to.strides) {}
  /// In the two inputs. Within a row, each has a step of 0 or 1.
  explicit StridedRows(const ops::Binary& op)
      : StridedRows(op.output.shape, ops::broadcast_strides(op.left.shape, op.output.shape),
                    ops::broadcast_strides(op.right.shape, op.output.shape)) {}

  constexpr std::int64_t rows() const { return rows_; }
  constexpr std::int64_t width() const { return extents_[0]; }
  /// From one column to the next.
  constexpr Pair steps() const { return strides_[0]; }

  constexpr Pair offsets(std::int64_t row, std::int64_t column) const {
    Pair sums{column * steps().first, column * steps().second};
    for (int axis = 1; axis < Shape::max_rank; ++axis) {
      const std::int64_t rest = row < extents_[axis] ? 0 : row / extents_[axis];
      const std::int64_t index = row - (rest * extents_[axis]);
      sums.first += index * strides_[axis].first;
      sums.second += index * strides_[axis].second;
      row = rest;
    }
    return sums;
  }

 private:
  // The last axis comes first.
  std::array<std::int64_t, Shape::max_rank> extents_{};
  std::array<Pair, Shape::max_rank> strides_{};
  std::int64_t rows_ = 0;
};

}  // namespace millrace::backend
