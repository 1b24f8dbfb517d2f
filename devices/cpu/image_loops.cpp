#include <algorithm>
#include <array>
#include <limits>

#include <millrace/devices/cpu/image_loops.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "millrace/devices/cpu/image_loops.cpp"
#include <hwy/foreach_target.h>
// These follow foreach_target.h, which compiles this file once for each instruction set.
#include <hwy/highway.h>

#include <millrace/devices/cpu/vectors-inl.hpp>

HWY_BEFORE_NAMESPACE();
namespace millrace::cpu::HWY_NAMESPACE {
namespace {

// Sizes and pointers are passed and captured by value, since a vector store may alias anything that
// lies in memory.

using loops::Pixels;
constexpr hn::RebindToSigned<Floats> integers;

void scale_bytes_run(const std::uint8_t* bytes, std::int64_t count, const loops::Cycle& scale,
                     const loops::Cycle& shift, float* output) {
  constexpr std::int64_t period = 12 * lanes;
  std::array<float, period> scales;
  std::array<float, period> shifts;
  for (std::int64_t i = 0; i < lanes; ++i) {
    std::ranges::copy(scale, &scales[i * 12]);
    std::ranges::copy(shift, &shifts[i * 12]);
  }
  for (std::int64_t done = 0; done < count; done += period) {
    for_pieces(std::min(period, count - done), [&](auto piece) MILLRACE_INLINED {
      const Vector values =
          hn::ConvertTo(floats, hn::PromoteTo(integers, piece.load(bytes + done)));
      piece.store(hn::MulAdd(values, piece.load(scales.data()), piece.load(shifts.data())),
                  output + done);
    });
  }
}

/// Calls `body(pixel, tap)` for what output (y, x) sees of the input.
template <class Body>
HWY_INLINE void for_taps(const Sliding& s, std::int64_t sample, std::int64_t y, std::int64_t x,
                         const Body& body) {
  const Interval down = s.down.taps_of(y);
  const Interval across = s.across.taps_of(x);
  for (std::int64_t i = down.first; i < down.last; ++i) {
    const std::int64_t start =
        s.input_pixel(sample, s.down.input_of(y, i), s.across.input_of(x, 0));
    for (std::int64_t j = across.first; j < across.last; ++j) {
      body(start + j, static_cast<int>((i * s.across.taps) + j));
    }
  }
}

void max_pool_run(const Sliding s, std::int64_t sample, std::int64_t y, const float* input,
                  float* output, std::uint8_t* winners) {
  for (std::int64_t x = 0; x < s.across.outputs; ++x) {
    const std::int64_t at = s.output_pixel(sample, y, x) * s.in;
    const auto first_tap =
        static_cast<int>((s.down.taps_of(y).first * s.across.taps) + s.across.taps_of(x).first);
    for_pieces(s.in, [&](auto piece) MILLRACE_INLINED {
      Vector best = splat(-std::numeric_limits<float>::infinity());
      auto winner = hn::Set(integers, first_tap);
      for_taps(s, sample, y, x, [&](std::int64_t pixel, int tap) MILLRACE_INLINED {
        const Vector values = piece.load(input + (pixel * s.in));
        const auto wins = hn::Or(hn::Gt(values, best), hn::IsNaN(values));
        best = hn::IfThenElse(wins, values, best);
        winner = hn::IfThenElse(hn::RebindMask(integers, wins), hn::Set(integers, tap), winner);
      });
      piece.store(best, output + at);
      if (winners == nullptr) return;
      piece.store(hn::DemoteTo(hn::Rebind<std::uint8_t, Floats>(), winner), winners + at);
    });
  }
}

void average_pool_run(const Sliding s, std::int64_t sample, std::int64_t y, const float* input,
                      float* output) {
  for (std::int64_t x = 0; x < s.across.outputs; ++x) {
    for_pieces(s.in, [&](auto piece) MILLRACE_INLINED {
      Vector sum = hn::Zero(floats);
      for_taps(s, sample, y, x, [&](std::int64_t pixel, int /*tap*/) MILLRACE_INLINED {
        sum = hn::Add(sum, piece.load(input + (pixel * s.in)));
      });
      piece.store(hn::Div(sum, splat(static_cast<float>(s.taps()))),
                  output + (s.output_pixel(sample, y, x) * s.in));
    });
  }
}

void unpool_run(const Sliding s, std::int64_t sample, std::int64_t y, const float* gradient,
                const std::uint8_t* winners, float* result) {
  const Interval down = s.down.outputs_of(y);
  const Vector share = splat(winners != nullptr ? 1 : 1 / static_cast<float>(s.taps()));
  for (std::int64_t x = 0; x < s.across.inputs; ++x) {
    const Interval across = s.across.outputs_of(x);
    float* to = result + (s.input_pixel(sample, y, x) * s.in);
    std::fill_n(to, s.in, 0.0F);
    for (std::int64_t i = down.first; i < down.last; ++i) {
      for (std::int64_t j = across.first; j < across.last; ++j) {
        const std::int64_t at = s.output_pixel(sample, i, j) * s.in;
        const auto tap = hn::Set(integers, static_cast<int>((s.down.tap_of(i, y) * s.across.taps) +
                                                            s.across.tap_of(j, x)));
        for_pieces(s.in, [&](auto piece) MILLRACE_INLINED {
          Vector values = piece.load(gradient + at);
          if (winners != nullptr) {
            const auto won = hn::Eq(hn::PromoteTo(integers, piece.load(winners + at)), tap);
            values = hn::IfThenElseZero(hn::RebindMask(floats, won), values);
          }
          piece.store(hn::MulAdd(values, share, piece.load(to)), to);
        });
      }
    }
  }
}

/// Calls `body(piece, at, d, bits)` for each vector of each pixel, with the offset of the pixel's
/// values, input - centre, and the pixel's part of the mask.
template <class T, class Body>
HWY_INLINE void for_deviations(const Pixels p, const Body& body) {
  const auto* input = static_cast<const T*>(p.input);
  for (std::int64_t pixel = p.first; pixel < p.first + p.count; ++pixel) {
    const std::int64_t at = pixel * p.channels;
    std::uint8_t* bits = p.mask != nullptr ? p.mask + (pixel * ((p.channels + 7) / 8)) : nullptr;
    for_pieces(p.channels, [&](auto piece) MILLRACE_INLINED {
      body(piece, at, hn::Sub(piece.stream(input + at), piece.load(p.centre)), bits);
    });
  }
}

/// Channel c has bit c % 8 of byte c / 8, which is set if the value was cut off.
template <class Place>
HWY_INLINE void store_bits(hn::Mask<Floats> cut, Place piece, std::uint8_t* bits) {
  std::array<std::uint8_t, 8> bytes;
  hn::StoreMaskBits(floats, cut, bytes.data());
  std::uint8_t* to = bits + (piece.index >> 3);
  to[0] = lanes < 8 && (piece.index & 4) != 0 ? to[0] | (bytes[0] << 4U) : bytes[0];
  if (lanes > 8 && piece.count > 8) to[1] = bytes[1];
}

template <class Place>
HWY_INLINE Vector passed_by(const std::uint8_t* bits, Place piece, Vector values) {
  if (bits == nullptr) return values;
  const std::uint8_t* from = bits + (piece.index >> 3);
  int word = lanes < 8 ? from[0] >> (piece.index & 4) : from[0];
  if (lanes > 8 && piece.count > 8) word |= from[1] << 8U;
  static constexpr std::array<std::int32_t, 16> powers{
      1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768};
  const auto cut = hn::TestBit(hn::Set(integers, word), hn::LoadU(integers, powers.data()));
  return hn::IfThenZeroElse(hn::RebindMask(floats, cut), values);
}

/// Without a gradient, the deviations stand in for it.
void sum_products_run(const Pixels p, const void* gradient, float* sums) {
  float* products = sums + p.channels;
  std::fill_n(sums, 2 * p.channels, 0.0F);
  with_type(p.type, [=]<class T>(T /*type*/) MILLRACE_INLINED {
    const auto* given = static_cast<const T*>(gradient);
    for_deviations<T>(p, [=](auto piece, std::int64_t at, Vector d, auto* bits) MILLRACE_INLINED {
      const Vector g = given != nullptr ? passed_by(bits, piece, piece.stream(given + at)) : d;
      piece.store(hn::Add(g, piece.load(sums)), sums);
      piece.store(hn::MulAdd(g, d, piece.load(products)), products);
    });
  });
}

void normalize_run(const Pixels p, const float* factor, const float* bias, const void* residual,
                   bool relu, void* output) {
  with_type(p.type, [=]<class T>(T /*type*/) MILLRACE_INLINED {
    const auto* added = static_cast<const T*>(residual);
    for_deviations<T>(p, [=](auto piece, std::int64_t at, Vector d, auto* bits) MILLRACE_INLINED {
      Vector values = hn::MulAdd(d, piece.load(factor), piece.load(bias));
      if (added != nullptr) values = hn::Add(values, piece.stream(added + at));
      if (bits != nullptr) store_bits(hn::Le(values, hn::Zero(floats)), piece, bits);
      piece.write(relu ? rectified(values) : values, static_cast<T*>(output) + at);
    });
  });
}

void normalize_gradient_run(const Pixels p, const void* gradient, const float* terms, void* result,
                            void* passed) {
  const float* slope = terms + p.channels;
  const float* factor = slope + p.channels;
  with_type(p.type, [=]<class T>(T /*type*/) MILLRACE_INLINED {
    for_deviations<T>(p, [=](auto piece, std::int64_t at, Vector d, auto* bits) MILLRACE_INLINED {
      const Vector g = passed_by(bits, piece, piece.stream(static_cast<const T*>(gradient) + at));
      if (passed != nullptr) piece.write(g, static_cast<T*>(passed) + at);
      const Vector rest = hn::NegMulAdd(d, piece.load(slope), hn::Sub(g, piece.load(terms)));
      piece.write(hn::Mul(rest, piece.load(factor)), static_cast<T*>(result) + at);
    });
  });
}

}  // namespace
}  // namespace millrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace millrace::cpu {

HWY_EXPORT(scale_bytes_run);
HWY_EXPORT(max_pool_run);
HWY_EXPORT(average_pool_run);
HWY_EXPORT(unpool_run);
HWY_EXPORT(sum_products_run);
HWY_EXPORT(normalize_run);
HWY_EXPORT(normalize_gradient_run);

void loops::scale_bytes(const std::uint8_t* bytes, std::int64_t count, const Cycle& scale,
                        const Cycle& shift, float* output) {
  HWY_DYNAMIC_DISPATCH(scale_bytes_run)(bytes, count, scale, shift, output);
}

void loops::max_pool(const Sliding& sizes, std::int64_t sample, std::int64_t y, const float* input,
                     float* output, std::uint8_t* winners) {
  HWY_DYNAMIC_DISPATCH(max_pool_run)(sizes, sample, y, input, output, winners);
}

void loops::average_pool(const Sliding& sizes, std::int64_t sample, std::int64_t y,
                         const float* input, float* output) {
  HWY_DYNAMIC_DISPATCH(average_pool_run)(sizes, sample, y, input, output);
}

void loops::unpool(const Sliding& sizes, std::int64_t sample, std::int64_t y,
                   const float* output_gradient, const std::uint8_t* winners,
                   float* input_gradient) {
  HWY_DYNAMIC_DISPATCH(unpool_run)(sizes, sample, y, output_gradient, winners, input_gradient);
}

void loops::sum_products(const Pixels& pixels, const void* gradient, float* sums) {
  HWY_DYNAMIC_DISPATCH(sum_products_run)(pixels, gradient, sums);
}

void loops::normalize(const Pixels& pixels, const float* factor, const float* bias,
                      const void* residual, bool relu, void* output) {
  HWY_DYNAMIC_DISPATCH(normalize_run)(pixels, factor, bias, residual, relu, output);
}

void loops::normalize_gradient(const Pixels& pixels, const void* gradient, const float* terms,
                               void* input_gradient, void* passed) {
  HWY_DYNAMIC_DISPATCH(normalize_gradient_run)(pixels, gradient, terms, input_gradient, passed);
}

}  // namespace millrace::cpu
#endif
