#pragma once

#include <array>
#include <cstdint>

#include <millrace/datasets/samples.hpp>
#include <millrace/datasets/transforms.hpp>

namespace millrace::detail {

/// In the order of TrivialAugmentWide, which draws from all but the last.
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
  invert
};

struct Augmentation {
  Operation operation = Operation::identity;
  /// As torchvision's: a slope, pixels, degrees, a factor less 1, bits, or a threshold.
  double magnitude = 0;
};

/// Gives the bytes that torchvision gives for a Pillow image. The image has 1 or 3 channels.
void augment(Image& image, const Augmentation& augmentation, Interpolation interpolation);

// What AutoAugment and TrivialAugmentWide draw.

/// One of the policy's 25 pairs. An operation that loses its own draw becomes the identity.
std::array<Augmentation, 2> draw_from_policy(AutoAugment::Policy policy, int height, int width,
                                             Random& random);

Augmentation draw_trivial_wide(Random& random);

}  // namespace millrace::detail
