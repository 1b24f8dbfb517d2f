#pragma once

#include <algorithm>
#include <cstdint>

#include <millrace/devices/image_ops.hpp>

namespace millrace::cpu {

/// [first, last).
struct Interval {
  std::int64_t first, last;

  std::int64_t size() const { return std::max<std::int64_t>(last - first, 0); }
  bool operator==(const Interval&) const = default;
};

/// One axis of a window that slides over `inputs` places and makes `outputs`.
struct Axis {
  std::int64_t inputs, outputs, taps, stride, padding, dilation;

  /// May lie in the padding.
  std::int64_t input_of(std::int64_t output, std::int64_t tap) const {
    return (output * stride) - padding + (tap * dilation);
  }
  /// The taps before an input, which may be none or too many.
  std::int64_t tap_of(std::int64_t output, std::int64_t input) const {
    const std::int64_t distance = input - input_of(output, 0);
    return dilation == 1 ? distance : (distance + dilation - 1) / dilation;
  }
  /// The taps of an output that meet no padding.
  Interval taps_of(std::int64_t output) const {
    return {std::max<std::int64_t>(tap_of(output, 0), 0), std::min(tap_of(output, inputs), taps)};
  }
  /// The outputs whose windows hold an input. With dilation, some of them pass it over.
  Interval outputs_of(std::int64_t input) const {
    return {
        std::max<std::int64_t>(input + padding - ((taps - 1) * dilation) - 1 + stride, 0) / stride,
        std::min(((input + padding) / stride) + 1, outputs)};
  }
  /// How many pairs of an output and a tap meet no padding.
  std::int64_t meetings() const {
    std::int64_t count = 0;
    for (std::int64_t output = 0; output < outputs; ++output) count += taps_of(output).size();
    return count;
  }

  auto operator<=>(const Axis&) const = default;
};

/// The sizes of a convolution or a pooling.
struct Sliding {
  std::int64_t samples, in, out;
  Axis down, across;
  std::int64_t groups;  // only oneDNN takes more than 1

  Sliding(const Shape& input, const Shape& output, const ops::Window& window)
      : samples(input[0]),
        in(input[3]),
        out(output[3]),
        down{input[1], output[1], window.height, window.stride, window.padding, window.dilation},
        across{input[2], output[2], window.width, window.stride, window.padding, window.dilation},
        groups(window.groups) {}

  std::int64_t taps() const { return down.taps * across.taps; }
  /// Of one sample.
  std::int64_t output_pixels() const { return down.outputs * across.outputs; }

  /// The index of a pixel in the batch.
  std::int64_t input_pixel(std::int64_t sample, std::int64_t y, std::int64_t x) const {
    return (((sample * down.inputs) + y) * across.inputs) + x;
  }
  std::int64_t output_pixel(std::int64_t sample, std::int64_t y, std::int64_t x) const {
    return (((sample * down.outputs) + y) * across.outputs) + x;
  }

  auto operator<=>(const Sliding&) const = default;
};

/// Which of a convolution's three tensors is computed from the other two. All but the forward
/// direction have gradients in the place of `output` and of the result.
enum class Direction : std::uint8_t { forward, to_input, to_weight };

/// One direction of a convolution without bias, on dense f32 tensors laid out as in the ops.
struct ConvolutionJob {
  Sliding sizes;
  Direction direction;
  const float* input = nullptr;  // the one of these three that is computed is null
  const float* weight = nullptr;
  const float* output = nullptr;
  float* result = nullptr;
  bool accumulate = false;  // only with `to_weight`
};

}  // namespace millrace::cpu
