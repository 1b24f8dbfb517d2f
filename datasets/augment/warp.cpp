// The matrices take the same detours through degrees and decimals as torchvision's and Pillow's,
// since their last bit decides on which side of an edge a pixel falls.

#include <array>
#include <charconv>
#include <cmath>
#include <cstring>
#include <numbers>

#include <millrace/datasets/augment/warp.hpp>

namespace millrace::detail {
namespace {

double radians(double degrees) {
  return degrees * (std::numbers::pi / 180);
}

double angle_of(double slope) {
  return radians(std::atan(slope) * (180 / std::numbers::pi));
}

double to_15_decimals(double value) {
  std::array<char, 24> text{};
  const auto written =
      std::to_chars(text.data(), text.data() + text.size(), value, std::chars_format::fixed, 15);
  std::from_chars(text.data(), written.ptr, value);
  return value;
}

/// Steps through the source with 16 bits after the point, as Pillow does.
template <int Channels>
void warp_nearest(Image& image, const Affine& m, Colour fill) {
  const auto fixed = [](double value) -> std::int64_t { return std::floor((value * 65536) + 0.5); };
  const std::uint64_t height = image.height;
  const std::uint64_t width = image.width;
  const std::size_t size = image.pixels.size();
  std::uint8_t* to = image.pixels.data();
  // The fill follows the copy.
  std::uint8_t* const from = scratch(size + Channels);
  std::memcpy(from, to, size);
  std::memcpy(from + size, fill.data(), Channels);

  const std::array across = {fixed(m[0]), fixed(m[3])};
  const std::array down = {fixed(m[1]), fixed(m[4])};
  const std::array corner = {fixed(m[2] + (m[0] * 0.5) + (m[1] * 0.5)),
                             fixed(m[5] + (m[3] * 0.5) + (m[4] * 0.5))};
  for (int y = 0; y < image.height; ++y) {
    std::int64_t u = corner[0] + (y * down[0]);
    std::int64_t v = corner[1] + (y * down[1]);
    for (std::uint64_t x = 0; x < width; ++x, u += across[0], v += across[1], to += Channels) {
      const std::uint64_t column = u >> 16;
      const std::uint64_t row = v >> 16;
      const bool inside = column < width && row < height;
      std::memcpy(to, from + (inside ? ((row * width) + column) * Channels : size), Channels);
    }
  }
}

}  // namespace

Affine shear_across(double slope) {
  return {1, std::tan(angle_of(slope)), 0, 0, 1, 0};
}

Affine shear_down(double slope) {
  const double angle = angle_of(slope);
  return {1, 0, 0, std::sin(angle) / std::cos(angle), 1, 0};
}

Affine rotation(double degrees, int height, int width) {
  const double angle = -radians(degrees < 0 ? degrees + 360 : degrees);
  const double cosine = to_15_decimals(std::cos(angle));
  const double sine = to_15_decimals(std::sin(angle));
  const double x = width / 2.0;
  const double y = height / 2.0;
  return {cosine, sine,   (-cosine * x) - (sine * y) + x,
          -sine,  cosine, (sine * x) - (cosine * y) + y};
}

void warp(Image& image, const Affine& matrix, const Rendering& rendering) {
  const auto [interpolation, fill, arithmetic] = rendering;
  if (arithmetic == Arithmetic::tensor) {
    loops::sample_grid(image, matrix, interpolation, fill);
  } else if (interpolation == Interpolation::bilinear) {
    loops::warp_bilinear(image, matrix, fill);
  } else if (image.channels == 1) {
    warp_nearest<1>(image, matrix, fill);
  } else {
    warp_nearest<3>(image, matrix, fill);
  }
}

}  // namespace millrace::detail
