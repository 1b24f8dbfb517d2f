#pragma once

// Transforms of 8-bit images, with the meaning and the defaults of torchvision's of the same name
// on Pillow images. Each keeps the image's label, and throws `InputError` for a value out of range.

#include <cstdint>
#include <functional>
#include <vector>

#include <millrace/datasets/dataset.hpp>
#include <millrace/datasets/image_codec.hpp>
#include <millrace/datasets/samples.hpp>
#include <millrace/devices/random.hpp>

namespace millrace {

/// Any such function is a transform. Many threads call it at once. If it draws only from `random`,
/// a run stays a function of its seed.
using Transform = std::function<Image(Image image, Random& random)>;

/// Resizing takes `bilinear` or `bicubic`, and the augmentations `nearest` or `bilinear`.
enum class Interpolation : std::uint8_t { nearest, bilinear, bicubic };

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

  Image operator()(Image image, Random& random) const;
};

struct CenterCrop {
  int size = 0;

  Image operator()(Image image, Random& random) const;
};

/// A square from the image with `padding` black pixels on each side.
struct RandomCrop {
  int size = 0;
  int padding = 0;

  Image operator()(Image image, Random& random) const;
};

struct RandomResizedCrop {
  int size = 0;
  /// The crop's share of the image, and its width over its height.
  double least_area = 0.08, most_area = 1;
  double least_ratio = 3.0 / 4, most_ratio = 4.0 / 3;
  Interpolation interpolation = Interpolation::bilinear;

  Box draw(int height, int width, Random& random) const;
  Image operator()(Image image, Random& random) const;
};

struct Flip {
  double probability = 0.5;

  Image operator()(Image image, Random& random) const;
};

struct AutoAugment {
  enum class Policy : std::uint8_t { imagenet, cifar10, svhn };

  Policy policy = Policy::imagenet;
  Interpolation interpolation = Interpolation::nearest;

  Image operator()(Image image, Random& random) const;
};

struct TrivialAugmentWide {
  Interpolation interpolation = Interpolation::nearest;

  Image operator()(Image image, Random& random) const;
};

/// A record's whole image as RGB, with its label. Raw pixels of one channel are repeated, and a
/// fourth channel is dropped.
Image decode_image(const Record& record, Decoding decoding = Decoding::exact);

/// `decode_image`, then each transform in turn. If the first one crops, only what it needs is
/// decoded or copied; with `Decoding::exact` that changes no byte of the result.
Image decode_image(const Record& record, const std::vector<Transform>& transforms, Random& random,
                   Decoding decoding = Decoding::exact);

}  // namespace millrace
