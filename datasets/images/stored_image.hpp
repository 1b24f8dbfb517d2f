#pragma once

#include <cstdint>
#include <vector>

#include <millrace/datasets/dataset.hpp>
#include <millrace/datasets/samples.hpp>

namespace millrace::detail {

/// What a decoder gives: 1 (grey), 2 (grey, alpha), 3 (RGB) or 4 (RGBA) channels, at the file's
/// own depth.
struct StoredImage {
  enum class Alpha : std::uint8_t {
    straight,
    premultiplied,
    /// The file has alpha that the decoder left out.
    lost
  };

  /// It has no pixels if they are in `deep`.
  Image image;
  /// Samples of more than 8 bits, and the value of white among them.
  std::vector<std::uint16_t> deep;
  int white = 255;
  /// How far the decoder has shifted the file's samples to the left.
  int shift = 0;
  /// Whether the high 8 bits are kept, as Pillow does for some formats, in place of rounding.
  bool truncates = false;
  Alpha alpha = Alpha::straight;

  bool has_alpha() const { return image.channels % 2 == 0; }
};

/// Whether every pixel of an image of 2 or 4 channels has this alpha.
bool alpha_is_all(const Image& image, std::uint8_t alpha);

/// With the same channels. `range` is that of `PixelReading`.
Image to_8_bits(StoredImage stored, int range = 0);

/// RGB of a box within the image. Alpha is dropped.
Image rgb_part(Image image, const Box& box);

/// RGB of an image of 2 or 4 channels that lies on `background`.
Image on_background(const Image& image, Colour background, bool premultiplied = false);

}  // namespace millrace::detail
