#pragma once

// The vector loops of the transforms. Each picks the processor's best instruction set at run time,
// and all of those give the same bytes.

#include <array>
#include <cstdint>
#include <span>

#include <millrace/datasets/augment/pixels.hpp>
#include <millrace/datasets/transforms.hpp>

namespace millrace::detail {

/// Pillow's weights have 22 bits after the point.
inline constexpr int weight_bits = 22;

/// The weights of two neighbours, each 256 * high + low, so that 16-bit multipliers can take them.
struct WeightPair {
  std::array<std::int16_t, 2> high;
  std::array<std::int16_t, 2> low;
};

/// What one row or column of a result is mixed from: `pairs` pairs of neighbours from `first` on.
/// The very last neighbour may lie past the source's end, with a weight of 0.
struct Taps {
  int first;
  int pairs;
  const WeightPair* weights;
};

/// The pixel at (x, y) of a result comes from (m[0] x + m[1] y + m[2], m[3] x + m[4] y + m[5]).
using Affine = std::array<double, 6>;

struct ChannelRanges {
  std::array<std::uint8_t, 3> least;
  std::array<std::uint8_t, 3> most;
};

namespace loops {

/// `resample` reads rows in pieces of this many bytes, so none may be shorter.
inline constexpr int least_row_bytes = 16;

/// Mixes the columns, rounds to bytes, and then mixes the rows.
void resample(const Pixels& source, std::span<const Taps> rows, std::span<const Taps> columns,
              std::uint8_t* result);
void flip(Image& image);

// The rest take 1 or 3 channels.

/// What comes from outside the image is `fill`.
void warp_bilinear(Image& image, const Affine& matrix, Colour fill);
/// The same for tensors, with either interpolation.
void sample_grid(Image& image, const Affine& matrix, Interpolation interpolation, Colour fill);

/// Each byte becomes `other + factor * (byte - other)`, cut to a byte. `other` is a level, the
/// pixel's grey, or the pixel of a smoothed image.
void blend_with_level(Image& image, float level, double factor, Arithmetic arithmetic);
void blend_with_grey(Image& image, double factor, Arithmetic arithmetic);
void blend_with_smoothed(Image& image, double factor, Arithmetic arithmetic);

/// Through HSV: Pillow's of 8 bits, or torchvision's in f32.
void turn_hue(Image& image, double turns, Arithmetic arithmetic);

/// Pillow's is rounded to the nearest level.
float mean_grey(const Image& image, Arithmetic arithmetic);
ChannelRanges channel_ranges(const Image& image);
void keep_bits(Image& image, std::uint8_t mask);
void invert_from(Image& image, std::uint8_t threshold);

}  // namespace loops
}  // namespace millrace::detail
