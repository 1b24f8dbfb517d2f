#pragma once

// Transforms of 8-bit images, with the meaning and the defaults of torchvision's of the same name.
// Each keeps the image's label, and throws `InputError` for a value out of range.

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include <millrace/datasets/dataset.hpp>
#include <millrace/datasets/image_codec.hpp>
#include <millrace/datasets/samples.hpp>
#include <millrace/devices/random.hpp>

namespace millrace {

/// Any such function is a transform. Many threads call it at once. If it draws only from `random`,
/// a run stays a function of its seed.
using Transform = std::function<Image(Image image, Random& random)>;

/// The augmentations take only `nearest` or `bilinear`.
enum class Interpolation : std::uint8_t { nearest, bilinear, bicubic };

/// Whose results a transform gives: torchvision's on Pillow images, or its v2's on uint8 tensors.
/// `pillow` is Pillow 12. `pillow_13` differs only in which axis it resizes first.
enum class Arithmetic : std::uint8_t { pillow, tensor, pillow_13 };

/// `reflect` mirrors about the outermost pixel, and `symmetric` repeats that pixel.
enum class PaddingMode : std::uint8_t { constant, edge, reflect, symmetric };

/// Antialiased, as Pillow's.
Image resize(const Image& image, int height, int width,
             Interpolation interpolation = Interpolation::bilinear);
/// What lies outside the image is black.
Image crop(const Image& image, const Box& box);
/// Left to right.
Image flip(Image image);

/// The short side becomes `size`.
struct Resize {
  int size = 0;
  Interpolation interpolation = Interpolation::bilinear;
  /// If positive, the result is `size` high and this wide.
  int width = 0;
  /// If positive, the most that the long side becomes. With a `size` of 0, it becomes just that.
  int max_size = 0;
  Arithmetic arithmetic = Arithmetic::pillow;
  /// Pillow always antialiases.
  bool antialias = true;

  Image operator()(Image image, Random& random) const;
};

// A crop is `size` high and `width` wide, or a square if `width` is 0.

struct CenterCrop {
  int size = 0;
  int width = 0;

  Image operator()(Image image, Random& random) const;
};

/// A part of the image with `padding` more pixels on each side.
struct RandomCrop {
  int size = 0;
  int padding = 0;
  int width = 0;
  /// Left, top, right and bottom, in place of `padding`. None is negative.
  std::optional<std::array<int, 4>> sides;
  /// Adds what the padded image lacks to both of its ends.
  bool pad_if_needed = false;
  /// A grey image takes the first level, here and below.
  Colour fill{};
  PaddingMode padding_mode = PaddingMode::constant;
  /// For `pad_if_needed`, torchvision's v1 mirrors the padded image, and its v2 the image itself.
  bool v2 = false;

  Image operator()(Image image, Random& random) const;
};

struct RandomResizedCrop {
  int size = 0;
  /// The crop's share of the image, and its width over its height.
  double least_area = 0.08, most_area = 1;
  double least_ratio = 3.0 / 4, most_ratio = 4.0 / 3;
  Interpolation interpolation = Interpolation::bilinear;
  int width = 0;
  Arithmetic arithmetic = Arithmetic::pillow;
  bool antialias = true;

  Box draw(int image_height, int image_width, Random& random) const;
  Image operator()(Image image, Random& random) const;
};

struct Flip {
  double probability = 0.5;
  bool vertical = false;

  Image operator()(Image image, Random& random) const;
};

// In the next three, a black `fill` is torchvision's None. `v2` takes the solarizing thresholds of
// torchvision's v2, some of which are a level above v1's; `Arithmetic::tensor` implies it.

struct AutoAugment {
  enum class Policy : std::uint8_t { imagenet, cifar10, svhn };

  Policy policy = Policy::imagenet;
  Interpolation interpolation = Interpolation::nearest;
  Colour fill{};
  Arithmetic arithmetic = Arithmetic::pillow;
  bool v2 = false;

  Image operator()(Image image, Random& random) const;
};

struct TrivialAugmentWide {
  Interpolation interpolation = Interpolation::nearest;
  int bins = 31;
  Colour fill{};
  Arithmetic arithmetic = Arithmetic::pillow;
  bool v2 = false;

  Image operator()(Image image, Random& random) const;
};

struct RandAugment {
  int operations = 2;
  /// From 0 to `bins - 1`.
  int magnitude = 9;
  int bins = 31;
  Interpolation interpolation = Interpolation::nearest;
  Colour fill{};
  Arithmetic arithmetic = Arithmetic::pillow;
  bool v2 = false;

  Image operator()(Image image, Random& random) const;
};

/// Draws a value from each range, and applies them in a random order. A range left as it is here is
/// skipped.
struct ColorJitter {
  std::array<double, 2> brightness{1, 1}, contrast{1, 1}, saturation{1, 1};
  /// In turns of the colour wheel, from -0.5 to 0.5.
  std::array<double, 2> hue{0, 0};
  Arithmetic arithmetic = Arithmetic::pillow;

  Image operator()(Image image, Random& random) const;
};

/// A record's whole image as RGB, with its label. Raw pixels of one channel are repeated, unless
/// `PixelReading::keeps_grey` is set, and a fourth channel is dropped.
Image decode_image(const Record& record, Decoding decoding = Decoding::exact);

/// `decode_image`, then each transform in turn. If the first one crops, only what it needs is
/// decoded or copied; with `Decoding::exact` that changes no byte of the result.
Image decode_image(const Record& record, const std::vector<Transform>& transforms, Random& random,
                   Decoding decoding = Decoding::exact);

}  // namespace millrace
