#pragma once

// The description of a ResNet. Its keys are part of the checkpoint format.
// "interpolation" is bilinear and "stem_pool" true where they are absent.

#include <millrace/training/detail/description_json.hpp>
#include <millrace/training/resnets.hpp>

namespace millrace::detail {

/// From tensors with torchvision's names. `recipe` gives what they cannot tell: the input.
Json describe_resnet_weights(const Weights& weights, const TrainOptions& recipe);

ResNetOptions network_of(const Json& model);

}  // namespace millrace::detail
