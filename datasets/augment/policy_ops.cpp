#include <cmath>

#include <millrace/datasets/augment/levels.hpp>
#include <millrace/datasets/augment/loops.hpp>
#include <millrace/datasets/augment/policy_ops.hpp>
#include <millrace/datasets/augment/warp.hpp>

namespace millrace::detail {

void augment(Image& image, const Augmentation& augmentation, Interpolation interpolation) {
  using enum Operation;
  const auto [operation, magnitude] = augmentation;
  if (magnitude == 0 && operation <= sharpness) return;
  const int whole = static_cast<int>(magnitude);
  const auto factor = static_cast<float>(1 + magnitude);
  switch (operation) {
    case identity:
      return;
    case shear_x:
      return warp(image, shear_across(magnitude), interpolation);
    case shear_y:
      return warp(image, shear_down(magnitude), interpolation);
    case translate_x:
      image = crop(image, {.left = -whole, .height = image.height, .width = image.width});
      return;
    case translate_y:
      image = crop(image, {.top = -whole, .height = image.height, .width = image.width});
      return;
    case rotate:
      return warp(image, rotation(magnitude, image.height, image.width), interpolation);
    case brightness:
      return loops::blend_with_level(image, 0, factor);
    case color:
      return loops::blend_with_grey(image, factor);
    case contrast:
      return loops::blend_with_level(image, loops::mean_grey(image), factor);
    case sharpness:
      return loops::blend_with_smoothed(image, factor);
    case posterize:
      return loops::keep_bits(image, 0xFF << (8 - whole));
    case solarize:
      return loops::invert_from(image, static_cast<int>(std::ceil(magnitude)));
    case autocontrast:
      return stretch_levels(image);
    case equalize:
      return equalize_levels(image);
    case invert:
      return loops::invert_from(image, 0);
  }
}

}  // namespace millrace::detail
