#pragma once

// The vector loops of the convolutions in algorithms.hpp.

#include <array>
#include <cstdint>
#include <span>

#include <millrace/devices/cpu/convolution/prefetcher.hpp>

namespace millrace::cpu::loops {

/// A matmul is computed in tiles of so many rows by one panel of columns.
constexpr std::int64_t tile_rows = 6;
/// Two vectors. It divides `widest_panel`.
std::int64_t panel_width();
constexpr std::int64_t widest_panel = 32;

/// Where a matrix's rows start: evenly spaced, unless `offsets` is given.
template <class T>
struct Rows {
  T* start;
  std::int64_t step = 0;
  const std::int64_t* offsets = nullptr;

  T* operator[](std::int64_t row) const {
    return start + (offsets != nullptr ? offsets[row] : row * step);
  }
};

/// A span of a matmul's depth, with its offsets in each left row and each right panel.
struct Span {
  std::int64_t left, right, depth;
};

/// result [rows, columns] = left times right, summed over the spans. The last panel of `right`
/// is read to its full width. A row's bits do not depend on the other rows.
struct Block {
  Rows<const float> left;
  std::int64_t left_step = 1;  // along the depth
  const float* right;
  std::int64_t right_step;  // along the depth
  std::int64_t panel_step;
  Rows<float> result;
  std::int64_t rows, columns;
  std::span<const Span> spans;
  bool accumulate = false;
  std::array<Upcoming, 2> next;
};

void multiply_block(const Block& block);

/// `from` is a [rows, columns] matrix. The steps are from one row to the next.
void copy_rows(const float* from, std::int64_t from_step, std::int64_t rows, std::int64_t columns,
               float* to, std::int64_t to_step);
void transpose(const float* from, std::int64_t from_step, std::int64_t rows, std::int64_t columns,
               float* to, std::int64_t to_step);

/// The steps of Winograd's algorithm, each from one square of values to another. With a tile of
/// side m, a square of m + 2 points a side stands for a patch of the input, the 3x3 taps or a tile
/// of the output. The product of any two, point by point, stands for the third.
enum class Transform : std::uint8_t {
  from_patch,
  from_taps,
  from_tile,
  to_taps,
  add_to_taps,
  to_tile
};

/// Where the channels of each place in a square start, row by row.
template <class T>
using Square = std::array<T*, 36>;

/// `channels` is at least 16.
void transform(Transform step, int tile, const Square<const float>& from, const Square<float>& to,
               std::int64_t channels);

}  // namespace millrace::cpu::loops
