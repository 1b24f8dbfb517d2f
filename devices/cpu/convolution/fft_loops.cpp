#include <array>
#include <type_traits>

#include <millrace/devices/cpu/convolution/fft_loops.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "millrace/devices/cpu/convolution/fft_loops.cpp"
#include <hwy/foreach_target.h>
// These follow foreach_target.h, which compiles this file once for each instruction set.
#include <hwy/highway.h>

#include <millrace/devices/cpu/convolution/complex-inl.hpp>

HWY_BEFORE_NAMESPACE();
namespace millrace::cpu::HWY_NAMESPACE {
namespace {

using loops::Complex;
using loops::Inset;
using loops::Spectrum;
using loops::spectrum_panel;

constexpr hn::RebindToSigned<Floats> integers;

/// A vector of channels for each place. Rows are padded, or a column would lie in few cache sets.
struct Square {
  float* start;
  std::int64_t side;

  float* at(std::int64_t y, std::int64_t x) const {
    return start + (((y * (side + 1)) + x) * lanes);
  }
};

// A row's two halves are the real and imaginary parts of a polynomial modulo x^(side / 2) - i,
// which makes its convolution negacyclic and leaves no point that is only real. Columns are cyclic.

template <int Side, bool Inverse>
HWY_NOINLINE void transform_row(float* row) {
  Parts<Side / 2> parts;
  HWY_UNROLL(16)
  for (int x = 0; x < Side / 2; ++x) {
    parts[x] = {hn::Load(floats, row + (x * lanes)),
                hn::Load(floats, row + ((x + (Side / 2)) * lanes))};
  }
  butterflies<Inverse, Side / 2, quarter_turn>(parts.data());
  HWY_UNROLL(16)
  for (int x = 0; x < Side / 2; ++x) {
    hn::Store(parts[x].real, floats, row + (x * lanes));
    hn::Store(parts[x].imaginary, floats, row + ((x + (Side / 2)) * lanes));
  }
}

HWY_INLINE Words sign_of(const Spectrum& spectrum) {
  return hn::Set(words, spectrum.is_conjugate ? 0x80000000 : 0);
}

template <int Side>
HWY_NOINLINE void columns_to_points(float* start, const Spectrum spectrum, Complex* point) {
  const Square square{start, Side};
  for (int x = 0; x < Side / 2; ++x) {
    Parts<Side> parts;
    HWY_UNROLL(32)
    for (int y = 0; y < Side; ++y) {
      parts[y] = {hn::Load(floats, square.at(y, x)),
                  hn::Load(floats, square.at(y, x + (Side / 2)))};
    }
    butterflies<false, Side, 0>(parts.data());
    HWY_UNROLL(32)
    for (int y = 0; y < Side; ++y, point += spectrum.point_step) {
      hn::Store(hn::Xor(packed(parts[y].real, parts[y].imaginary), sign_of(spectrum)), words,
                point);
    }
  }
}

template <int Side>
HWY_NOINLINE void points_to_columns(const Spectrum spectrum, const Complex* point, float* start) {
  const Square square{start, Side};
  for (int x = 0; x < Side / 2; ++x) {
    Parts<Side> parts;
    HWY_UNROLL(32)
    for (int y = 0; y < Side; ++y, point += spectrum.point_step) {
      const Words both = hn::Load(words, point);
      parts[y] = {hn::BitCast(floats, hn::ShiftLeft<16>(both)),
                  hn::BitCast(floats, hn::And(hn::Xor(both, sign_of(spectrum)),
                                              hn::Set(words, 0xffff0000)))};
    }
    butterflies<true, Side, 0>(parts.data());
    HWY_UNROLL(32)
    for (int y = 0; y < Side; ++y) {
      hn::Store(parts[y].real, floats, square.at(y, x));
      hn::Store(parts[y].imaginary, floats, square.at(y, x + (Side / 2)));
    }
  }
}

struct Passes {
  decltype(&transform_row<4, false>) row, row_back;
  decltype(&columns_to_points<4>) columns;
  decltype(&points_to_columns<4>) columns_back;
};

template <int Side>
constexpr Passes passes_of{&transform_row<Side, false>, &transform_row<Side, true>,
                           &columns_to_points<Side>, &points_to_columns<Side>};

const Passes& passes_for(int side) {
  if (side <= 8) return side == 4 ? passes_of<4> : passes_of<8>;
  return side == 16 ? passes_of<16> : passes_of<32>;
}

Complex* first_point(const Spectrum& spectrum, std::int64_t channel) {
  return spectrum.start + (channel / spectrum_panel * spectrum.panel_step) +
         (channel % spectrum_panel);
}

/// For `rows` calls with each vector of channels: `values`' next image.
template <class T, class U>
Prefetcher next_image(const Inset<T>& image, U* values, std::int64_t rows) {
  const std::int64_t size = values == nullptr ? 0 : image.height * image.width * image.channels;
  return {{values + size, size * static_cast<std::int64_t>(sizeof(U))},
          rows * ((image.channels + lanes - 1) / lanes)};
}

template <class Place>
HWY_INLINE void read_row(const Inset<const std::uint16_t> image, std::int64_t y, Place piece,
                         float* to) {
  const std::int64_t first = (image.is_pooled() ? y / 2 : y) * image.width * image.channels;
  for (std::int64_t x = 0; x < image.width; ++x) {
    const std::int64_t at = first + (x * image.channels);
    const Vector values =
        hn::BitCast(floats, hn::ShiftLeft<16>(hn::PromoteTo(words, piece.load(image.values + at))));
    if (!image.is_pooled()) {
      hn::Store(values, floats, to + (x * lanes));
      continue;
    }
    const auto winners = hn::PromoteTo(integers, piece.load(image.winners + at));
    for (int j = 0; j < 2; ++j) {
      const auto won = hn::Eq(winners, hn::Set(integers, static_cast<int>(y % 2 * 2) + j));
      hn::Store(hn::IfThenElseZero(hn::RebindMask(floats, won), values), floats,
                to + (((2 * x) + j) * lanes));
    }
  }
}

void to_spectrum_run(const Inset<const std::uint16_t> image, const Spectrum to, float* start) {
  const Passes& passes = passes_for(to.side);
  const Square square{start, to.side};
  const std::int64_t scale = image.is_pooled() ? 2 : 1;
  Prefetcher values = next_image(image, image.values, to.side);
  Prefetcher winners = next_image(image, image.winners, to.side);
  for_pieces(image.channels, [&](auto piece) MILLRACE_INLINED {
    for (std::int64_t y = 0; y < to.side; ++y) {
      values();
      winners();
      const bool is_inside = y >= image.margin && y < image.margin + (scale * image.height);
      hn::Store(hn::Zero(floats), floats, square.at(y, 0));
      for (std::int64_t x = is_inside ? image.margin + (scale * image.width) : 1; x < to.side;
           ++x) {
        hn::Store(hn::Zero(floats), floats, square.at(y, x));
      }
      if (!is_inside) continue;
      read_row(image, y - image.margin, piece, square.at(y, image.margin));
      passes.row(square.at(y, 0));
    }
    passes.columns(start, to, first_point(to, piece.index));
  });
}

template <class T>
void from_spectrum_as(const Spectrum from, const Inset<T> image, float* start) {
  const Passes& passes = passes_for(from.side);
  const Square square{start, from.side};
  const Vector share = splat(2 / static_cast<float>(from.side * from.side));
  const std::int64_t scale = image.is_pooled() ? 2 : 1;
  Prefetcher next_values = next_image(image, image.values, image.height);
  Prefetcher next_winners = next_image(image, image.winners, image.height);
  for_pieces(image.channels, [&](auto piece) MILLRACE_INLINED {
    passes.columns_back(from, first_point(from, piece.index), start);
    for (std::int64_t y = 0; y < image.height; ++y) {
      next_values();
      next_winners();
      const std::int64_t top = image.margin + (scale * y);
      for (std::int64_t i = 0; i < scale; ++i) passes.row_back(square.at(top + i, 0));
      for (std::int64_t x = 0; x < image.width; ++x) {
        const std::int64_t at = ((y * image.width) + x) * image.channels;
        const std::int64_t left = image.margin + (scale * x);
        Vector best = hn::Load(floats, square.at(top, left));
        if (image.is_pooled()) {
          auto winner = hn::Zero(integers);
          HWY_UNROLL(3)
          for (int tap = 1; tap < 4; ++tap) {
            const Vector values = hn::Load(floats, square.at(top + (tap / 2), left + (tap % 2)));
            const auto wins = hn::Gt(values, best);
            best = hn::IfThenElse(wins, values, best);
            winner = hn::IfThenElse(hn::RebindMask(integers, wins), hn::Set(integers, tap), winner);
          }
          piece.store(hn::DemoteTo(hn::Rebind<std::uint8_t, Floats>(), winner), image.winners + at);
        }
        if constexpr (std::is_same_v<T, float>) {
          piece.store(hn::MulAdd(best, share, piece.load(image.values + at)), image.values + at);
        } else {
          const auto rounded =
              hn::DemoteTo(hn::Rebind<hwy::bfloat16_t, Floats>(), hn::Mul(best, share));
          piece.store(hn::BitCast(hn::Rebind<T, Floats>(), rounded), image.values + at);
        }
      }
    }
  });
}

void from_spectrum_run(const Spectrum& from, const Inset<std::uint16_t>& image, float* square) {
  from_spectrum_as(from, image, square);
}

void add_from_spectrum_run(const Spectrum& from, const Inset<float>& sums, float* square) {
  from_spectrum_as(from, sums, square);
}

}  // namespace
}  // namespace millrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace millrace::cpu {

HWY_EXPORT(to_spectrum_run);
HWY_EXPORT(from_spectrum_run);
HWY_EXPORT(add_from_spectrum_run);

void loops::to_spectrum(const Inset<const std::uint16_t>& bf16, const Spectrum& to, float* square) {
  HWY_DYNAMIC_DISPATCH(to_spectrum_run)(bf16, to, square);
}

void loops::from_spectrum(const Spectrum& from, const Inset<std::uint16_t>& bf16, float* square) {
  HWY_DYNAMIC_DISPATCH(from_spectrum_run)(from, bf16, square);
}

void loops::add_from_spectrum(const Spectrum& from, const Inset<float>& sums, float* square) {
  HWY_DYNAMIC_DISPATCH(add_from_spectrum_run)(from, sums, square);
}

}  // namespace millrace::cpu
#endif
