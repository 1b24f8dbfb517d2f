#pragma once

// The `Data::model` of a ResNet. Its keys are part of the checkpoint format.
// "interpolation" is bilinear and "stem_pool" true where they are absent.

#include <string>
#include <vector>

#include <millrace/datasets/transforms.hpp>
#include <millrace/training/detail/app.hpp>

namespace millrace::detail {

/// For resolved options; it has no classes yet.
Json describe_resnet(const TrainOptions& options, bool small_stem);

/// From tensors with torchvision's names. `recipe` gives what they cannot tell: the input.
Json describe_resnet(const Weights& weights, const TrainOptions& recipe);

void set_classes(Json& model, const std::vector<ImageClass>& classes);

/// Of a value of --interpolation; bilinear if it is empty.
Interpolation interpolation_named(const std::string& name);

/// `options` adds what only training uses.
ResNetOptions resnet_options(const Json& model, const TrainOptions& options);

}  // namespace millrace::detail
