#pragma once

// Both map each of 1 or 3 channels by a table of its own, and leave a flat channel as it is.

#include <millrace/datasets/samples.hpp>
#include <millrace/datasets/transforms.hpp>

namespace millrace::detail {

/// The darkest level becomes 0 and the lightest 255: `autocontrast`.
void stretch_levels(Image& image, Arithmetic arithmetic);
/// Flattens the histogram: `equalize`, which is alike in both arithmetics.
void equalize_levels(Image& image);

}  // namespace millrace::detail
