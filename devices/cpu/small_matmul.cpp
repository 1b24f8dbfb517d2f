#include <algorithm>
#include <array>

#include <millrace/devices/cpu/matmul.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "millrace/devices/cpu/small_matmul.cpp"
#include <hwy/foreach_target.h>
// These follow foreach_target.h, which compiles this file once for each instruction set.
#include <hwy/highway.h>

#include <millrace/devices/cpu/vectors-inl.hpp>

HWY_BEFORE_NAMESPACE();
namespace millrace::cpu::HWY_NAMESPACE {
namespace {

// A tile keeps its sums in registers: 12 with AVX2, which leaves four for the operands, and 16 with
// AVX-512. Its loops must be unrolled for that. Each sum has one order, so the size changes no bit.
constexpr int tile_side = lanes == 16 ? 4 : 3;

template <int Rows, int Columns>
using Sums = std::array<std::array<Vector, Columns>, Rows>;

using Quad = hn::FixedTag<float, 4>;

/// Adds up a vector's groups of four lanes.
template <class V>
HWY_INLINE hn::Vec<Quad> fold(V values) {
  if constexpr (hn::MaxLanes(hn::DFromV<V>()) == 4) {
    return values;
  } else {
    const hn::Half<hn::DFromV<V>> half;
    return fold(hn::Add(hn::LowerHalf(half, values), hn::UpperHalf(half, values)));
  }
}

/// The sum of the lanes of each of four vectors.
HWY_INLINE hn::Vec<Quad> sum_each(const std::array<Vector, 4>& v) {
  const auto weave = [](Vector a, Vector b) HWY_ATTR {
    return hn::Add(hn::InterleaveLower(floats, a, b), hn::InterleaveUpper(floats, a, b));
  };
  return fold(weave(weave(v[0], v[2]), weave(v[1], v[3])));
}

/// With `right` transposed, both operands run along the depth, so each result is a dot product.
/// This makes `Rows` by four of them. Past the last column it repeats that one, and stores nothing.
template <int Rows>
HWY_INLINE void dot_tile(const Matmul& p, std::int64_t row, std::int64_t column) {
  const std::int64_t depth = p.depth;
  const std::int64_t width = std::min<std::int64_t>(4, p.columns - column);
  const float* left = p.left + (row * depth);
  std::array<const float*, 4> right;
  Sums<Rows, 4> sums;
  HWY_UNROLL(4)
  for (int c = 0; c < 4; ++c) {
    right[c] = p.right + ((column + std::min<std::int64_t>(c, width - 1)) * depth);
    HWY_UNROLL(4)
    for (int r = 0; r < Rows; ++r) sums[r][c] = hn::Zero(floats);
  }
  for_pieces(depth, [&](auto piece) MILLRACE_INLINED {
    std::array<Vector, Rows> inputs;
    HWY_UNROLL(4)
    for (int r = 0; r < Rows; ++r) inputs[r] = piece.load(left + (r * depth));
    HWY_UNROLL(4)
    for (int c = 0; c < 4; ++c) {
      const Vector weights = piece.load(right[c]);
      HWY_UNROLL(4)
      for (int r = 0; r < Rows; ++r) sums[r][c] = hn::MulAdd(inputs[r], weights, sums[r][c]);
    }
  });
  const Quad quad;
  const auto bias = p.bias != nullptr ? hn::LoadN(quad, p.bias + column, width) : hn::Zero(quad);
  HWY_UNROLL(4)
  for (int r = 0; r < Rows; ++r) {
    const auto values = hn::Add(sum_each(sums[r]), bias);
    float* to = p.result + ((row + r) * p.columns) + column;
    if (width == 4) {
      hn::StoreU(p.relu ? rectified(values) : values, quad, to);
    } else {
      hn::StoreN(p.relu ? rectified(values) : values, quad, to, width);
    }
  }
}

/// Covers the rows from `row` on with tiles of `Rows`, and the rest with a lower tile.
template <int Rows>
HWY_INLINE void dot_tiles(const Matmul& p, std::int64_t row, std::int64_t first, std::int64_t end) {
  for (; row + Rows <= p.rows; row += Rows) {
    for (std::int64_t column = first; column < end; column += 4) dot_tile<Rows>(p, row, column);
  }
  if constexpr (Rows > 1) dot_tiles<Rows - 1>(p, row, first, end);
}

void multiply_by_dots(const Matmul p, std::int64_t first, std::int64_t count) {
  constexpr std::int64_t band = 8;  // so many rows of `right` stay in the first cache
  for (std::int64_t column = first; column < first + count; column += band) {
    dot_tiles<tile_side>(p, 0, column, std::min(column + band, first + count));
  }
}

/// Otherwise `right` and the result run along the columns, so a tile is a sum of outer products. It
/// spans `Columns` vectors from `piece` on.
template <int Rows, int Columns, class Place>
HWY_INLINE void outer_tile(const Matmul& p, std::int64_t row, Place piece) {
  const bool flipped = p.transposed == Transposed::left;
  const std::int64_t row_stride = flipped ? 1 : p.depth;
  const std::int64_t depth_stride = flipped ? p.rows : 1;
  const float* left = p.left + (row * row_stride);
  const float* right = p.right;
  Sums<Rows, Columns> sums;
  HWY_UNROLL(4)
  for (int r = 0; r < Rows; ++r) {
    HWY_UNROLL(4)
    for (int c = 0; c < Columns; ++c) sums[r][c] = hn::Zero(floats);
  }
  for (std::int64_t k = 0; k < p.depth; ++k, left += depth_stride, right += p.columns) {
    std::array<Vector, Columns> across;
    HWY_UNROLL(4)
    for (int c = 0; c < Columns; ++c) across[c] = piece.load(right + (c * lanes));
    HWY_UNROLL(4)
    for (int r = 0; r < Rows; ++r) {
      const Vector factor = splat(left[r * row_stride]);
      HWY_UNROLL(4)
      for (int c = 0; c < Columns; ++c) sums[r][c] = hn::MulAdd(factor, across[c], sums[r][c]);
    }
  }
  HWY_UNROLL(4)
  for (int r = 0; r < Rows; ++r) {
    HWY_UNROLL(4)
    for (int c = 0; c < Columns; ++c) {
      float* to = p.result + ((row + r) * p.columns) + (c * lanes);
      piece.store(p.accumulate ? hn::Add(sums[r][c], piece.load(to)) : sums[r][c], to);
    }
  }
}

template <int Columns, class Place>
HWY_NOINLINE void outer_strip(const Matmul p, Place piece) {
  std::int64_t row = 0;
  for (; row + 4 <= p.rows; row += 4) outer_tile<4, Columns>(p, row, piece);
  for (; row < p.rows; ++row) outer_tile<1, Columns>(p, row, piece);
}

void multiply_by_outer_products(const Matmul& p) {
  std::int64_t column = 0;
  for (; column + (tile_side * lanes) <= p.columns; column += tile_side * lanes) {
    outer_strip<tile_side>(p, Piece<true>{column});
  }
  for (; column + (2 * lanes) <= p.columns; column += 2 * lanes) {
    outer_strip<2>(p, Piece<true>{column});
  }
  for (; column < p.columns; column += lanes) {
    const auto count = static_cast<std::size_t>(std::min(lanes, p.columns - column));
    outer_strip<1>(p, Piece<false>{column, count});
  }
}

}  // namespace
}  // namespace millrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace millrace::cpu {

HWY_EXPORT(multiply_by_dots);
HWY_EXPORT(multiply_by_outer_products);

void multiply_small(const Matmul& matmul) {
  if (matmul.transposed == Transposed::right) {
    multiply_columns(matmul, 0, matmul.columns);
  } else {
    HWY_DYNAMIC_DISPATCH(multiply_by_outer_products)(matmul);
  }
}

void multiply_columns(const Matmul& matmul, std::int64_t first, std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(multiply_by_dots)(matmul, first, count);
}

}  // namespace millrace::cpu
#endif
