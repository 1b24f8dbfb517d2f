#pragma once

// The sizes and boxes that transforms choose for an image of a given size. Each function checks
// the transform's settings. A box may reach outside the image.

#include <array>

#include <millrace/datasets/augment/resample.hpp>
#include <millrace/datasets/transforms.hpp>

namespace millrace::detail {

/// Not held to `max_image_pixels`, since a crop that follows may need only a part.
Size size_after(const Resize& resize, Size image);
Size size_after(const RandomResizedCrop& crop);
/// Left, top, right and bottom, without what `pad_if_needed` adds.
std::array<int, 4> sides_of(const RandomCrop& crop);
Box box_of(const CenterCrop& crop, Size image);
Box box_of(const RandomCrop& crop, Size image, Random& random);

}  // namespace millrace::detail
