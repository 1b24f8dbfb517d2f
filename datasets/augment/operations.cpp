#include <cmath>

#include <millrace/datasets/augment/levels.hpp>
#include <millrace/datasets/augment/loops.hpp>
#include <millrace/datasets/augment/operations.hpp>
#include <millrace/datasets/augment/warp.hpp>

namespace millrace::detail {

void augment(Image& image, const Augmentation& augmentation, const Rendering& rendering) {
  using enum Operation;
  const auto [operation, magnitude] = augmentation;
  if (magnitude == 0 && operation <= sharpness) return;
  const Arithmetic arithmetic = rendering.arithmetic;
  const int whole = static_cast<int>(magnitude);
  const double factor = 1 + magnitude;
  const auto shift = [&](int down, int across) {
    const Box box{-down, -across, image.height, image.width};
    image.pixels = cut(pixels_of(image, "translate"), box, rendering.fill).pixels;
  };
  switch (operation) {
    case identity:
      return;
    case shear_x:
      return warp(image, shear_across(magnitude), rendering);
    case shear_y:
      return warp(image, shear_down(magnitude), rendering);
    case translate_x:
      return shift(0, whole);
    case translate_y:
      return shift(whole, 0);
    case rotate:
      return warp(image, rotation(magnitude, image.height, image.width), rendering);
    case brightness:
      return loops::blend_with_level(image, 0, factor, arithmetic);
    case color:
      return loops::blend_with_grey(image, factor, arithmetic);
    case contrast:
      return loops::blend_with_level(image, loops::mean_grey(image, arithmetic), factor,
                                     arithmetic);
    case sharpness:
      return loops::blend_with_smoothed(image, factor, arithmetic);
    case posterize:
      return loops::keep_bits(image, 0xFF << (8 - whole));
    case solarize: {
      const double threshold =
          arithmetic == Arithmetic::tensor ? static_cast<float>(magnitude) : magnitude;
      return loops::invert_from(image, static_cast<int>(std::ceil(threshold)));
    }
    case autocontrast:
      return stretch_levels(image, arithmetic);
    case equalize:
      return equalize_levels(image);
    case invert:
      return loops::invert_from(image, 0);
    case hue:
      return loops::turn_hue(image, magnitude, arithmetic);
  }
}

}  // namespace millrace::detail
