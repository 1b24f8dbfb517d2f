#pragma once

#include <cstdint>

#include <millrace/devices/tensor.hpp>

namespace millrace::ops {

/// One row of a batch: which sample it is, and how that is moved.
struct Pick {
  static constexpr std::int64_t words = 3;  // of i64

  std::uint64_t key = 0;
  std::int32_t sample = 0;
  /// The sample's pixel that lands in the first row and column.
  std::int32_t top = 0, left = 0;
  /// If not 0, the columns are then reversed.
  std::int16_t is_flipped = 0;
  /// If not 0, the sample is mirrored about its outermost pixels, once. Else zeros lie around it.
  std::int16_t reflects = 0;

  constexpr bool is_plain() const { return top == 0 && left == 0 && is_flipped == 0; }

  /// Which of the sample's pixels lands at this place, or -1 for none.
  constexpr std::int64_t source_of(std::int64_t row, std::int64_t column, std::int64_t height,
                                   std::int64_t width) const {
    row += top;
    column = left + (is_flipped != 0 ? width - 1 - column : column);
    if (reflects != 0) {
      row = row < 0 ? -row : (row < height ? row : (2 * (height - 1)) - row);
      column = column < 0 ? -column : (column < width ? column : (2 * (width - 1)) - column);
    }
    return row < 0 || row >= height || column < 0 || column >= width ? -1 : (row * width) + column;
  }
};
static_assert(sizeof(Pick) == Pick::words * sizeof(std::int64_t));

/// Makes a batch out of a data set that lies in device memory. Every pick's sample must exist.
struct Gather {
  TensorView picks;        // i64 [rows, Pick::words]
  TensorView all_inputs;   // any type [samples, height, width, channels], aligned to 16 bytes
  TensorView all_targets;  // i32 or f32 [samples, ...]
  TensorView inputs;       // [rows, ...], with samples as large, and aligned too
  TensorView targets;      // [rows, ...]
  TensorView keys;         // i64 [rows]
};

}  // namespace millrace::ops
