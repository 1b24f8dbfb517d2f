#pragma once

#include <array>

#include <millrace/datasets/augment/operations.hpp>
#include <millrace/datasets/transforms.hpp>

namespace millrace::detail {

// What the transforms draw for an image of a given size. Each function checks the settings.

/// One of the policy's 25 pairs. An operation that loses its own draw becomes the identity.
std::array<Augmentation, 2> draw(const AutoAugment& transform, int height, int width,
                                 Random& random);
Augmentation draw(const TrivialAugmentWide& transform, Random& random);
/// One of its operations.
Augmentation draw(const RandAugment& transform, int height, int width, Random& random);
/// A neutral range becomes the identity.
std::array<Augmentation, 4> draw(const ColorJitter& transform, Random& random);

}  // namespace millrace::detail
