#pragma once

#include <millrace/datasets/augment/loops.hpp>
#include <millrace/datasets/transforms.hpp>

namespace millrace::detail {

/// Both keep the upper left corner in place.
Affine shear_across(double slope);
Affine shear_down(double slope);
/// Anticlockwise, about the centre.
Affine rotation(double degrees, int height, int width);

/// What comes from outside the image is `fill`. The image has 1 or 3 channels.
void warp(Image& image, const Affine& matrix, Interpolation interpolation, Colour fill);

}  // namespace millrace::detail
