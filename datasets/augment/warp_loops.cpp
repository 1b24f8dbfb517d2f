#include <algorithm>
#include <cstring>

#include <millrace/datasets/augment/loops.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "millrace/datasets/augment/warp_loops.cpp"
#include <hwy/foreach_target.h>
// This follows foreach_target.h, which compiles this file once for each instruction set.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace millrace::detail::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

void flip_run(Image& image) {
  const hn::Full128<std::uint8_t> bytes;
  constexpr int lanes = 16;
  const int channels = image.channels;
  const int row_bytes = image.width * channels;
  const int piece = lanes / channels * channels;
  std::array<std::uint8_t, lanes> order{};
  for (int i = 0; i < piece; ++i) order[i] = piece - channels - i + (2 * (i % channels));
  const auto reversed = hn::LoadU(bytes, order.data());

  // A piece may reach past either end of a row. What it spoils of the next row is written again.
  std::uint8_t* const pixels = image.pixels.data();
  const std::ptrdiff_t size = std::ssize(image.pixels);
  std::uint8_t* const copy = scratch(size + (2 * lanes)) + lanes;
  std::memcpy(copy, pixels, size);
  for (std::ptrdiff_t row = 0; row < size; row += row_bytes) {
    const std::uint8_t* from = copy + row + row_bytes - piece;
    for (std::ptrdiff_t at = row; at < row + row_bytes; at += piece, from -= piece) {
      const auto flipped = hn::TableLookupBytes(hn::LoadU(bytes, from), reversed);
      if (HWY_LIKELY(at + lanes <= size)) {
        hn::StoreU(flipped, bytes, pixels + at);
      } else {
        hn::StoreN(flipped, bytes, pixels + at, size - at);
      }
    }
  }
}

/// Copies the image with its outermost pixels repeated once all round.
void copy_with_frame(const Image& image, std::uint8_t* to) {
  const int channels = image.channels;
  const int row_bytes = image.width * channels;
  for (int y = -1; y <= image.height; ++y) {
    const std::uint8_t* row = &image.pixels[std::clamp(y, 0, image.height - 1) * row_bytes];
    to = std::copy_n(row, channels, to);
    to = std::copy_n(row, row_bytes, to);
    to = std::copy_n(row + row_bytes - channels, channels, to);
  }
}

// Pillow interpolates in f64 and truncates, so less precision would change bytes.
constexpr hn::CappedTag<double, 4> doubles;
constexpr hn::Rebind<std::int32_t, decltype(doubles)> ints;
constexpr hn::Rebind<std::uint8_t, decltype(doubles)> levels;
using Doubles = hn::Vec<decltype(doubles)>;
constexpr int double_lanes = hn::MaxLanes(doubles);

/// Where a run of results lies in the framed copy: the byte of the upper left neighbour, or -1
/// outside the image, and the way from there to the next column and row.
struct Places {
  static constexpr int most = 256;
  std::int32_t byte[most];
  double across[most];
  double down[most];
};

void find_places(const Image& image, const Affine& m, int left, int y, int count, Places& places) {
  const auto all = [](double value) HWY_ATTR { return hn::Set(doubles, value); };
  for (int i = 0; i < count; i += double_lanes) {
    const Doubles centres = hn::Iota(doubles, 0.5) + all(left + i);
    const Doubles u = (all(m[0]) * centres) + all(m[1] * (y + 0.5)) + all(m[2]);
    const Doubles v = (all(m[3]) * centres) + all(m[4] * (y + 0.5)) + all(m[5]);
    const auto inside = hn::And(hn::And(u >= all(0), u < all(image.width)),
                                hn::And(v >= all(0), v < all(image.height)));
    const Doubles column = hn::Floor(u - all(0.5));
    const Doubles row = hn::Floor(v - all(0.5));
    const Doubles pixel = ((row + all(1)) * all(image.width + 2)) + column + all(1);
    hn::StoreU(hn::DemoteTo(ints, hn::IfThenElse(inside, pixel * all(image.channels), all(-1))),
               ints, places.byte + i);
    hn::StoreU(u - all(0.5) - column, doubles, places.across + i);
    hn::StoreU(v - all(0.5) - row, doubles, places.down + i);
  }
}

HWY_INLINE Doubles between(const std::uint8_t* one, const std::uint8_t* next, Doubles share) {
  const auto from = hn::PromoteTo(ints, hn::LoadU(levels, one));
  const auto to = hn::PromoteTo(ints, hn::LoadU(levels, next));
  return hn::PromoteTo(doubles, from) + (hn::PromoteTo(doubles, to - from) * share);
}

/// The lanes are a pixel's channels. Those past the last are overwritten by the next pixel.
HWY_INLINE void interpolate(const std::uint8_t* framed, int stride, int channels,
                            const Places& places, int count, Colour fill, std::uint8_t* to) {
  for (int i = 0; i < count; ++i, to += channels) {
    if (places.byte[i] < 0) {
      std::memcpy(to, fill.data(), fill.size());
      continue;
    }
    const Doubles across = hn::Set(doubles, places.across[i]);
    const Doubles down = hn::Set(doubles, places.down[i]);
    for (int channel = 0; channel < 3; channel += double_lanes) {
      const std::uint8_t* at = framed + places.byte[i] + channel;
      const Doubles upper = between(at, at + channels, across);
      const Doubles lower = between(at + stride, at + stride + channels, across);
      const auto whole = hn::DemoteInRangeTo(ints, upper + ((lower - upper) * down));
      hn::StoreU(hn::DemoteTo(levels, whole), levels, to + channel);
    }
  }
}

void warp_bilinear_run(Image& image, const Affine& matrix, Colour fill) {
  const int channels = image.channels;
  const int stride = (image.width + 2) * channels;
  std::uint8_t* const framed = scratch(((image.height + 2) * stride) + 4);
  copy_with_frame(image, framed);
  Places places;
  std::uint8_t run[(Places::most * 3) + 4];
  std::uint8_t* to = image.pixels.data();
  for (int y = 0; y < image.height; ++y) {
    for (int left = 0; left < image.width; left += Places::most) {
      const int count = std::min(image.width - left, Places::most);
      find_places(image, matrix, left, y, count, places);
      interpolate(framed, stride, channels, places, count, fill, run);
      to = std::copy_n(run, count * channels, to);
    }
  }
}

}  // namespace
}  // namespace millrace::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace millrace::detail {

HWY_EXPORT(flip_run);
HWY_EXPORT(warp_bilinear_run);

void loops::flip(Image& image) {
  HWY_DYNAMIC_DISPATCH(flip_run)(image);
}

void loops::warp_bilinear(Image& image, const Affine& matrix, Colour fill) {
  HWY_DYNAMIC_DISPATCH(warp_bilinear_run)(image, matrix, fill);
}

}  // namespace millrace::detail
#endif
