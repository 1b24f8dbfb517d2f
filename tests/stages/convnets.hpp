#pragma once

#include <string>

#include "fixtures/fixture.hpp"
#include "stages/rig.hpp"

namespace millrace::testing {

/// A case of the "convnets" fixture, as convnet_cases.py runs it: each of ten epochs is one step.
/// Replicas share their statistics.
Experiment recorded_convnet(const std::string& name);
/// The same images and first weights, for another model.
Experiment recorded_convnet(const Fixture& recorded, Model model);

/// What that script keeps of each tensor.
std::vector<double> digests_of(const Weights& weights);

/// Bytes that depend on the key alone.
Example random_image(const Shape& shape, std::uint64_t key, std::int64_t target);

}  // namespace millrace::testing
