#include <algorithm>
#include <array>
#include <utility>

#include <millrace/devices/cpu/convolution/fft_loops.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "millrace/devices/cpu/convolution/complex_loops.cpp"
#include <hwy/foreach_target.h>
// These follow foreach_target.h, which compiles this file once for each instruction set.
#include <hwy/highway.h>

#include <millrace/devices/cpu/convolution/complex-inl.hpp>

HWY_BEFORE_NAMESPACE();
namespace millrace::cpu::HWY_NAMESPACE {
namespace {

using loops::Complex;
using loops::ComplexBlock;
using loops::spectrum_panel;

constexpr hn::Repartition<hwy::bfloat16_t, Floats> pairs;

bool multiplies_bf16_run() {
  return HWY_NATIVE_DOT_BF16 != 0;
}

HWY_INLINE Vector plus_dot(Vector sum, Words left, Words right) {
  Vector other = hn::Zero(floats);
  sum = hn::ReorderWidenMulAccumulate(floats, hn::BitCast(pairs, left), hn::BitCast(pairs, right),
                                      sum, other);
  return hn::RearrangeToOddPlusEven(sum, other);
}

/// Prefetches a little at each step of the depth. In bursts, that would hold the other loads up.
struct Trickle {
  Trickle(Upcoming memory, std::int64_t steps)
      : at(static_cast<const std::byte*>(memory.start)),
        step(std::min<std::int64_t>((memory.bytes + steps - 1) / steps, 64)) {}

  const std::byte* at;
  std::int64_t step;
};

/// `Rows` by two vectors. The sums stay in registers, so the loops over them must be unrolled.
template <int Rows>
HWY_INLINE void multiply_tile(const ComplexBlock& b, std::int64_t row, std::int64_t column,
                              std::array<Trickle, 3>& next) {
  std::array<Part, 2 * Rows> sums;
  const std::int64_t partial = 2 * ((column * b.rows) + (row * 2 * lanes));
  HWY_UNROLL(12)
  for (int i = 0; i < 2 * Rows; ++i) {
    const std::int64_t at = partial + (2 * i * lanes);
    sums[i] = b.resumes
                  ? Part{hn::Load(floats, b.partial + at), hn::Load(floats, b.partial + at + lanes)}
                  : Part{hn::Zero(floats), hn::Zero(floats)};
  }
  const Complex* left = b.left + (row * b.row_step);
  const Complex* right =
      b.right + (column / spectrum_panel * b.panel_step) + (column % spectrum_panel);
  const std::int64_t row_step = b.row_step;
  const std::int64_t depth_step = b.depth_step;
  // Unlike a rotation, a shuffle leaves the multipliers' ports free.
  const Words swap = hn::Dup128VecFromValues(words, 0x01000302, 0x05040706, 0x09080b0a, 0x0d0c0f0e);
  for (std::int64_t k = b.depth; k > 0; --k, left += depth_step, right += spectrum_panel) {
    HWY_UNROLL(3)
    for (Trickle& fetch : next)
      __builtin_prefetch(std::exchange(fetch.at, fetch.at + fetch.step), 0, 2);
    // (a, b) . (c, d) is the real part of (a + bi)(c - di), and (a, b) . (-d, c) the imaginary.
    std::array<Words, 2> plain;
    std::array<Words, 2> turned;
    HWY_UNROLL(2)
    for (int v = 0; v < 2; ++v) {
      plain[v] = hn::Load(words, right + (v * lanes));
      turned[v] = hn::Xor(hn::TableLookupBytes(plain[v], swap), hn::Set(words, 0x8000));
    }
    HWY_UNROLL(6)
    for (int r = 0; r < Rows; ++r) {
      const Words factor = hn::Set(words, left[r * row_step]);
      HWY_UNROLL(2)
      for (int v = 0; v < 2; ++v) {
        Part& sum = sums[(2 * r) + v];
        sum = {plus_dot(sum.real, factor, plain[v]), plus_dot(sum.imaginary, factor, turned[v])};
      }
    }
  }
  HWY_UNROLL(12)
  for (int i = 0; i < 2 * Rows; ++i) {
    if (b.result != nullptr) {
      hn::Store(packed(sums[i].real, sums[i].imaginary), words,
                b.result + ((row + (i / 2)) * b.result_step) + column + (i % 2 * lanes));
    } else {
      hn::Store(sums[i].real, floats, b.partial + partial + (2 * i * lanes));
      hn::Store(sums[i].imaginary, floats, b.partial + partial + (((2 * i) + 1) * lanes));
    }
  }
}

void multiply_complex_run(const ComplexBlock b) {
  const std::int64_t steps = (b.rows + 5) / 6 * b.depth * b.panels * spectrum_panel / 2 / lanes;
  std::array<Trickle, 3> next{{{b.next[0], steps}, {b.next[1], steps}, {b.next[2], steps}}};
  for (std::int64_t column = 0; column < b.panels * spectrum_panel; column += 2 * lanes) {
    std::int64_t row = 0;
    for (; b.rows - row >= 6 && b.rows - row != 8; row += 6) multiply_tile<6>(b, row, column, next);
    for (; b.rows - row >= 4; row += 4) multiply_tile<4>(b, row, column, next);
    for (; row < b.rows; ++row) multiply_tile<1>(b, row, column, next);
  }
}

}  // namespace
}  // namespace millrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace millrace::cpu {

HWY_EXPORT(multiplies_bf16_run);
HWY_EXPORT(multiply_complex_run);

bool loops::multiplies_bf16() {
  return HWY_DYNAMIC_DISPATCH(multiplies_bf16_run)();
}

void loops::multiply_complex(const ComplexBlock& block) {
  HWY_DYNAMIC_DISPATCH(multiply_complex_run)(block);
}

}  // namespace millrace::cpu
#endif
