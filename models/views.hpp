#pragma once

#include <millrace/models/tape.hpp>

namespace millrace {

/// Test-time augmentation for a classifier of images: outside training, its logits are a weighted
/// mean over 1, 2 or 6 views. Two are the image and its mirror. Six add both shifted by a pixel,
/// up and left and down and right, with reflected padding and at half the weight.
Model with_views(Model classifier, int views);

}  // namespace millrace
