#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <millrace/devices/device.hpp>
#include <millrace/models/tape.hpp>

namespace millrace {

struct GradientCheckOptions {
  /// Null for the CPU.
  std::shared_ptr<Device> device;
  /// How many elements of each tensor are tried. One of them has its largest gradient.
  int elements = 16;
  /// The error allowed, as a share of the element's gradient or, if larger, of the tensor's RMS.
  double tolerance = 0.01;
  /// For the weights, the elements, and random layers.
  std::uint64_t seed = 0;
};

struct GradientReport {
  struct Result {
    /// A parameter's or an input's; a lone input without a name is "input".
    std::string name;
    /// The largest error, in the terms of the tolerance.
    double error = 0;
    /// Empty if the gradient is right.
    std::string problem;
  };

  std::vector<Result> results;

  bool passed() const;
};

/// A line for each tensor, then the verdict.
std::string to_text(const GradientReport& report);

/// Compares a model's backward with central differences of its forward, for a training pass in f32
/// from its initial weights. `batch` is one input or named ones, in host memory. The gradients of
/// those that are f32 are checked too.
GradientReport check_gradients(const Model& model, const NamedTensors& batch,
                               const GradientCheckOptions& options = {});

/// f32 values in host memory, with the mean 0 and the deviation 1.
Tensor random_tensor(const Shape& shape, std::uint64_t seed = 0);

}  // namespace millrace
