#pragma once

#include <array>
#include <cstdint>
#include <span>

#include <millrace/models/image_layers.hpp>

namespace millrace {

/// Fits the filters of a 2x2 convolution whose outputs, on images like those that it has seen, are
/// uncorrelated and of equal size.
class Whitening {
 public:
  static constexpr int side = 2;
  static constexpr int patch_values = 3 * side * side;
  static constexpr int filters = 2 * patch_values;

  /// `input` says how the images are normalised before the convolution.
  explicit Whitening(const ImageInput& input) : input_(input) {}

  /// Takes every patch of RGB bytes, [height, width, 3].
  void add(std::span<const std::uint8_t> pixels, int height, int width);

  /// [filters, 3, side, side]: each eigenvector of the patches' second moments, over the root of
  /// its eigenvalue plus `epsilon`, from the smallest up; and then their negatives.
  void write_filters(std::span<float> values, double epsilon = 5e-4) const;

 private:
  ImageInput input_;
  std::array<std::array<double, patch_values>, patch_values> sums_{};
  std::int64_t patches_ = 0;
};

}  // namespace millrace
