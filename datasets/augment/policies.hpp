#pragma once

// What AutoAugment and TrivialAugmentWide draw.

#include <array>

#include <millrace/datasets/augment/policy_ops.hpp>
#include <millrace/datasets/transforms.hpp>
#include <millrace/devices/random.hpp>

namespace millrace::detail {

/// One of the policy's 25 pairs. An operation that loses its own draw becomes the identity.
std::array<Augmentation, 2> draw_from_policy(AutoAugment::Policy policy, int height, int width,
                                             Random& random);

Augmentation draw_trivial_wide(Random& random);

}  // namespace millrace::detail
