#pragma once

#include <millrace/datasets/augment/pixels.hpp>
#include <millrace/datasets/samples.hpp>
#include <millrace/datasets/transforms.hpp>

namespace millrace::detail {

struct Size {
  int height = 0;
  int width = 0;

  bool operator==(const Size&) const = default;
};

/// The pixels in `window` of an image that is resized as Pillow does it. The window lies
/// within the new size.
struct Resampling {
  Size from;
  Size to;
  Interpolation interpolation;
  Box window{.height = to.height, .width = to.width};

  /// The part of the image that the window depends on.
  Box needed() const;
  /// `source` is that part.
  Image apply(const Pixels& source) const;
};

/// Throws `InputError` unless it is bilinear or bicubic.
void check_resampling(Interpolation interpolation);

Image resized(const Pixels& source, Size size, Interpolation interpolation);

}  // namespace millrace::detail
