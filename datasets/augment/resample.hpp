#pragma once

#include <millrace/datasets/augment/filter.hpp>
#include <millrace/datasets/augment/pixels.hpp>
#include <millrace/datasets/samples.hpp>
#include <millrace/datasets/transforms.hpp>

namespace millrace::detail {

struct Size {
  int height = 0;
  int width = 0;

  bool operator==(const Size&) const = default;
};

/// The pixels in `window` of an image that is resized. The window lies within the new size.
struct Resampling {
  Size from;
  Size to;
  Kernel kernel;
  Box window{.height = to.height, .width = to.width};

  /// The part of the image that the window depends on.
  Box needed() const;
  /// `source` is that part.
  Image apply(const Pixels& source) const;
};

/// Of a `Resize` or a `RandomResizedCrop`.
Kernel kernel_of(const auto& transform) {
  return {transform.interpolation, transform.arithmetic, transform.antialias};
}

Image resized(const Pixels& source, Size size, Kernel kernel);

}  // namespace millrace::detail
