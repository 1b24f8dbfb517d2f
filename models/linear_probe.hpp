#pragma once

#include <cstdint>
#include <span>

#include <millrace/devices/device.hpp>

namespace millrace {

/// A linear layer's values, on the host.
struct LinearProbe {
  Tensor weight;  // f32 [classes, width]
  Tensor bias;    // f32 [classes]
};

/// Multinomial logistic regression, with a light L2 penalty, on `features` [samples, width].
LinearProbe fit_linear_probe(Device& device, std::span<const float> features,
                             std::span<const std::int32_t> labels, std::int64_t classes);

}  // namespace millrace
