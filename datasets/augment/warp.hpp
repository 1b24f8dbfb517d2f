#pragma once

#include <millrace/datasets/augment/loops.hpp>
#include <millrace/datasets/augment/operations.hpp>

namespace millrace::detail {

/// Both keep the upper left corner in place.
Affine shear_across(double slope);
Affine shear_down(double slope);
/// Anticlockwise, about the centre.
Affine rotation(double degrees, int height, int width);

/// The image has 1 or 3 channels.
void warp(Image& image, const Affine& matrix, const Rendering& rendering);

}  // namespace millrace::detail
