#pragma once

// The everyday ops that a new model needs. The rules of ops.hpp hold here too.

#include <cstdint>

#include <millrace/devices/tensor.hpp>

namespace millrace::ops {

struct Multiply {
  TensorView left, right, output;  // real, one shape
};

enum class SmoothActivation : std::uint8_t { sigmoid, tanh };

struct Activate {
  TensorView input, output;  // real, one shape
  SmoothActivation function = SmoothActivation::sigmoid;
};

struct ActivateGradient {
  TensorView output, output_gradient, input_gradient;  // real, one shape
  SmoothActivation function = SmoothActivation::sigmoid;
};

/// Over each row.
struct Softmax {
  TensorView input, output;  // real [rows, width]
};

struct SoftmaxGradient {
  TensorView output, output_gradient, input_gradient;  // real [rows, width]
};

/// Copies `count` columns of every row, and leaves the output's other columns alone.
struct CopyColumns {
  TensorView input;   // real [rows, any]
  TensorView output;  // real [rows, any]
  std::int64_t first_input = 0, first_output = 0, count = 0;
};

/// The sum over the middle axis, times `scale`.
struct SumAxis {
  TensorView input;   // real [outer, length, inner]
  TensorView output;  // real [outer, inner]
  float scale = 1;
};

/// The input times `scale`, repeated along a middle axis.
struct RepeatAxis {
  TensorView input;   // real [outer, inner]
  TensorView output;  // real [outer, length, inner]
  float scale = 1;
};

}  // namespace millrace::ops
