#include <cmath>
#include <numbers>

#include <millrace/devices/sequence_ops.hpp>

namespace millrace::ops {
namespace {

float stretched(float frequency, const RotaryScaling& scaling) {
  const auto single = [](double value) { return static_cast<float>(value); };
  const float factor = single(scaling.factor);
  if (scaling.original_context == 0) return frequency / factor;
  const auto context = static_cast<double>(scaling.original_context);
  const double low = scaling.low_frequency_factor;
  const double high = scaling.high_frequency_factor;
  // PyTorch divides a number by a tensor by multiplying it with the reciprocal.
  const float wavelength = 1 / frequency * single(2 * std::numbers::pi);
  if (wavelength < single(context / high)) return frequency;
  if (wavelength > single(context / low)) return frequency / factor;
  const float kept = ((1 / wavelength * single(context)) - single(low)) / single(high - low);
  return ((1 - kept) * frequency / factor) + (kept * frequency);
}

}  // namespace

void Rotary::frequencies(std::span<float> result) const {
  const double rounded_base = static_cast<float>(base);
  for (std::size_t i = 0; i < result.size(); ++i) {
    const double exponent = static_cast<float>(i) / static_cast<float>(result.size());
    result[i] = stretched(1 / static_cast<float>(std::pow(rounded_base, exponent)), scaling);
  }
}

}  // namespace millrace::ops
