#pragma once

#include <cstdint>

#include <millrace/datasets/samples.hpp>
#include <millrace/datasets/transforms.hpp>

namespace millrace::detail {

/// In the order of TrivialAugmentWide, which draws from those before `invert`.
enum class Operation : std::uint8_t {
  identity,
  shear_x,
  shear_y,
  translate_x,
  translate_y,
  rotate,
  brightness,
  color,
  contrast,
  sharpness,
  posterize,
  solarize,
  autocontrast,
  equalize,
  invert,
  hue
};

struct Augmentation {
  Operation operation = Operation::identity;
  /// As torchvision's: a slope, pixels, degrees, a factor less 1, bits, a threshold, or turns.
  double magnitude = 0;
};

struct Rendering {
  Interpolation interpolation = Interpolation::nearest;
  Colour fill{};
  Arithmetic arithmetic = Arithmetic::pillow;
};

/// Gives the bytes that torchvision gives. The image has 1 or 3 channels.
void augment(Image& image, const Augmentation& augmentation, const Rendering& rendering);

}  // namespace millrace::detail
