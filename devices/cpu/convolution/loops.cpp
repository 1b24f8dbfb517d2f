#include <algorithm>
#include <array>

#include <millrace/devices/cpu/convolution/loops.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "millrace/devices/cpu/convolution/loops.cpp"
#include <hwy/foreach_target.h>
// These follow foreach_target.h, which compiles this file once for each instruction set.
#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <millrace/devices/cpu/vectors-inl.hpp>

HWY_BEFORE_NAMESPACE();
namespace millrace::cpu::HWY_NAMESPACE {
namespace {

using loops::Block;
using loops::Square;
using loops::Transform;

constexpr std::int64_t panel = 2 * lanes;
static_assert(loops::widest_panel % panel == 0);

std::int64_t panel_width_run() {
  return panel;
}

HWY_NOINLINE void store_tail(const float* sums, std::int64_t count, bool accumulate, float* to) {
  for (std::int64_t i = 0; i < count; ++i) to[i] = accumulate ? sums[i] + to[i] : sums[i];
}

/// The sums stay in registers, so the loops over rows must be unrolled. Past the last row it
/// repeats that one, and stores nothing.
template <int Rows>
HWY_INLINE void multiply_tile(const Block& b, std::int64_t row, std::int64_t column) {
  std::array<const float*, Rows> left;
  std::array<float*, Rows> result;
  std::array<Vector, Rows> low;
  std::array<Vector, Rows> high;
  HWY_UNROLL(6)
  for (int r = 0; r < Rows; ++r) {
    left[r] = b.left[std::min(row + r, b.rows - 1)];
    result[r] = b.result[std::min(row + r, b.rows - 1)] + column;
    hwy::Prefetch(result[r]);
    low[r] = high[r] = hn::Zero(floats);
  }
  const std::int64_t left_step = b.left_step;
  const std::int64_t right_step = b.right_step;
  for (const loops::Span& span : b.spans) {
    const float* right = b.right + (column / panel * b.panel_step) + span.right;
    const std::int64_t end = span.left + (span.depth * left_step);
    HWY_UNROLL(2)
    for (std::int64_t k = span.left; k != end; k += left_step, right += right_step) {
      const Vector right_low = hn::LoadU(floats, right);
      const Vector right_high = hn::LoadU(floats, right + lanes);
      HWY_UNROLL(6)
      for (int r = 0; r < Rows; ++r) {
        const Vector factor = splat(left[r][k]);
        low[r] = hn::MulAdd(factor, right_low, low[r]);
        high[r] = hn::MulAdd(factor, right_high, high[r]);
      }
    }
  }
  const std::int64_t rows = b.rows - row;
  const std::int64_t columns = b.columns - column;
  const bool accumulate = b.accumulate;
  std::array<float, Rows * panel> tail;
  HWY_UNROLL(6)
  for (int r = 0; r < Rows; ++r) {
    const bool is_whole = r < rows && columns >= panel;
    float* to = is_whole ? result[r] : &tail[r * panel];
    if (accumulate && is_whole) {
      low[r] = hn::Add(low[r], hn::LoadU(floats, to));
      high[r] = hn::Add(high[r], hn::LoadU(floats, to + lanes));
    }
    hn::StoreU(low[r], floats, to);
    hn::StoreU(high[r], floats, to + lanes);
  }
  if (columns >= panel) return;
  for (int r = 0; r < std::min<std::int64_t>(Rows, rows); ++r) {
    store_tail(&tail[r * panel], columns, accumulate, b.result[row + r] + column);
  }
}

void multiply_block_run(const Block& b) {
  const std::int64_t tiles =
      (b.rows + loops::tile_rows - 1) / loops::tile_rows * ((b.columns + panel - 1) / panel);
  std::array<Prefetcher, 2> next{{{b.next[0], tiles}, {b.next[1], tiles}}};
  for (std::int64_t column = 0; column < b.columns; column += panel) {
    for (std::int64_t row = 0; row < b.rows;) {
      for (Prefetcher& fetch : next) fetch();
      // Two tiles of four are less work than two of six.
      const std::int64_t rest = b.rows - row;
      if (rest <= 4 || rest == 7 || rest == 8) {
        multiply_tile<4>(b, row, column);
        row += 4;
      } else {
        multiply_tile<loops::tile_rows>(b, row, column);
        row += loops::tile_rows;
      }
    }
  }
}

void copy_rows_run(const float* from, std::int64_t from_step, std::int64_t rows,
                   std::int64_t columns, float* to, std::int64_t to_step) {
  for (std::int64_t i = 0; i < rows; ++i, from += from_step, to += to_step) {
    if (columns < lanes) {
      std::copy_n(from, columns, to);
      continue;
    }
    // The last vector overlaps the one before, since a partial store is slow.
    for (std::int64_t j = 0; j < columns; j += lanes) {
      const std::int64_t at = std::min(j, columns - lanes);
      hn::StoreU(hn::LoadU(floats, from + at), floats, to + at);
    }
  }
}

void transpose_run(const float* from, std::int64_t from_step, std::int64_t rows,
                   std::int64_t columns, float* to, std::int64_t to_step) {
  const hn::FixedTag<float, 4> quad;
  const std::int64_t whole_rows = rows / 4 * 4;
  const std::int64_t whole_columns = columns / 4 * 4;
  for (std::int64_t j = 0; j < whole_columns; j += 4) {
    for (std::int64_t i = 0; i < whole_rows; i += 4) {
      const auto row = [&](int r) MILLRACE_INLINED {
        return hn::LoadU(quad, from + ((i + r) * from_step) + j);
      };
      const auto weave = [&](auto even, auto odd, int c) MILLRACE_INLINED {
        hn::StoreU(hn::InterleaveLower(quad, even, odd), quad, to + ((j + c) * to_step) + i);
        hn::StoreU(hn::InterleaveUpper(quad, even, odd), quad, to + ((j + c + 1) * to_step) + i);
      };
      const std::array v{row(0), row(1), row(2), row(3)};
      weave(hn::InterleaveLower(quad, v[0], v[2]), hn::InterleaveLower(quad, v[1], v[3]), 0);
      weave(hn::InterleaveUpper(quad, v[0], v[2]), hn::InterleaveUpper(quad, v[1], v[3]), 2);
    }
  }
  for (std::int64_t i = 0; i < rows; ++i) {
    for (std::int64_t j = i < whole_rows ? whole_columns : 0; j < columns; ++j) {
      to[(j * to_step) + i] = from[(i * from_step) + j];
    }
  }
}

// The points are 0, a, -a, b, -b and, as the sixth, infinity. These two give a smaller rounding
// error than the usual 1 and 2, and their powers are exact in f32.
constexpr float a = 0.625F;
constexpr float b = 1.5F;

template <std::size_t Count>
using Line = std::array<Vector, Count>;

HWY_INLINE Vector plus(Vector base, float factor, Vector values) {
  return hn::MulAdd(splat(factor), values, base);
}

/// A polynomial's values at the points.
struct Evaluate {
  template <std::size_t From, std::size_t To>
  HWY_INLINE static void apply(const Line<From>& in, Line<To>& out) {
    const auto pair = [&](float point, int at) MILLRACE_INLINED {
      const Vector even = plus(in[0], point * point, in[2]);
      const Vector odd = From == 4 ? plus(in[1], point * point, in[From - 1]) : in[1];
      out[at] = plus(even, point, odd);
      out[at + 1] = hn::NegMulAdd(splat(point), odd, even);
    };
    out[0] = in[0];
    pair(a, 1);
    pair(b, 3);
    if constexpr (To == 6) out[5] = in[From - 1];
  }
};

/// The transpose of `Evaluate`.
struct Collect {
  template <std::size_t From, std::size_t To>
  HWY_INLINE static void apply(const Line<From>& in, Line<To>& out) {
    const Line<2> even{hn::Add(in[1], in[2]), hn::Add(in[3], in[4])};
    const Line<2> odd{hn::Sub(in[1], in[2]), hn::Sub(in[3], in[4])};
    out[0] = hn::Add(hn::Add(even[0], even[1]), in[0]);
    out[1] = plus(hn::Mul(splat(a), odd[0]), b, odd[1]);
    out[2] = plus(hn::Mul(splat(a * a), even[0]), b * b, even[1]);
    if constexpr (To == 4) out[3] = plus(hn::Mul(splat(a * a * a), odd[0]), b * b * b, odd[1]);
    if constexpr (From == 6) out[To - 1] = hn::Add(out[To - 1], in[5]);
  }
};

/// The dot product with each point's Lagrange polynomial: the transpose of interpolation.
struct Weigh {
  template <std::size_t Count>
  HWY_INLINE static void apply(const Line<Count>& in, Line<Count>& out) {
    const auto end = [&](int first) MILLRACE_INLINED {
      return plus(plus(in[first + 4], -(a * a) - (b * b), in[first + 2]), a * a * b * b, in[first]);
    };
    const auto pair = [&](float point, float other, int at) MILLRACE_INLINED {
      const Vector even = plus(in[4], -other * other, in[2]);
      const Vector odd = plus(in[3], -other * other, in[1]);
      const Vector scale = splat(1 / (2 * point * point * ((point * point) - (other * other))));
      out[at] = hn::Mul(plus(even, point, odd), scale);
      out[at + 1] = hn::Mul(hn::NegMulAdd(splat(point), odd, even), scale);
    };
    out[0] = hn::Mul(end(0), splat(1 / (a * a * b * b)));
    pair(a, b, 1);
    pair(b, a, 3);
    if constexpr (Count == 6) out[5] = end(1);
  }
};

/// Applies `Step` down each column, and then along each row.
template <class Step, std::size_t From, std::size_t To>
HWY_NOINLINE void transform_square(const Square<const float>& from, const Square<float>& to,
                                   std::int64_t channels, bool accumulate) {
  for (std::int64_t done = 0; done < channels; done += lanes) {
    const std::int64_t c = std::min(done, channels - lanes);  // the last may overlap
    std::array<Line<From>, To> half;
    for (std::size_t x = 0; x < From; ++x) {
      Line<From> in;
      Line<To> out;
      HWY_UNROLL(6)
      for (std::size_t y = 0; y < From; ++y) in[y] = hn::LoadU(floats, from[(y * From) + x] + c);
      Step::apply(in, out);
      HWY_UNROLL(6)
      for (std::size_t y = 0; y < To; ++y) half[y][x] = out[y];
    }
    for (std::size_t y = 0; y < To; ++y) {
      Line<To> out;
      Step::apply(half[y], out);
      HWY_UNROLL(6)
      for (std::size_t x = 0; x < To; ++x) {
        float* place = to[(y * To) + x] + c;
        if (To == 3 && accumulate) {
          out[x] = hn::Add(hn::IfThenZeroElse(hn::FirstN(floats, done - c), out[x]),
                           hn::LoadU(floats, place));
        }
        hn::StoreU(out[x], floats, place);
      }
    }
  }
}

template <std::size_t Tile>
auto transform_for(Transform step) {
  switch (step) {
    case Transform::from_patch:
      return &transform_square<Weigh, Tile + 2, Tile + 2>;
    case Transform::from_taps:
      return &transform_square<Evaluate, 3, Tile + 2>;
    case Transform::from_tile:
      return &transform_square<Evaluate, Tile, Tile + 2>;
    case Transform::to_tile:
      return &transform_square<Collect, Tile + 2, Tile>;
    default:
      return &transform_square<Collect, Tile + 2, 3>;
  }
}

void transform_run(Transform step, int tile, const Square<const float>& from,
                   const Square<float>& to, std::int64_t channels) {
  const auto chosen = tile == 3 ? transform_for<3>(step) : transform_for<4>(step);
  chosen(from, to, channels, step == Transform::add_to_taps);
}

}  // namespace
}  // namespace millrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace millrace::cpu {

HWY_EXPORT(panel_width_run);
HWY_EXPORT(multiply_block_run);
HWY_EXPORT(copy_rows_run);
HWY_EXPORT(transpose_run);
HWY_EXPORT(transform_run);

std::int64_t loops::panel_width() {
  return HWY_DYNAMIC_DISPATCH(panel_width_run)();
}

void loops::multiply_block(const Block& block) {
  HWY_DYNAMIC_DISPATCH(multiply_block_run)(block);
}

void loops::copy_rows(const float* from, std::int64_t from_step, std::int64_t rows,
                      std::int64_t columns, float* to, std::int64_t to_step) {
  HWY_DYNAMIC_DISPATCH(copy_rows_run)(from, from_step, rows, columns, to, to_step);
}

void loops::transpose(const float* from, std::int64_t from_step, std::int64_t rows,
                      std::int64_t columns, float* to, std::int64_t to_step) {
  HWY_DYNAMIC_DISPATCH(transpose_run)(from, from_step, rows, columns, to, to_step);
}

void loops::transform(Transform step, int tile, const Square<const float>& from,
                      const Square<float>& to, std::int64_t channels) {
  HWY_DYNAMIC_DISPATCH(transform_run)(step, tile, from, to, channels);
}

}  // namespace millrace::cpu
#endif
