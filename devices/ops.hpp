#pragma once

// The ops of forward and backward passes. Each is a plain struct, run by `Stream::run`.
//
// "Real" means f32, bf16 or f16, the same for all such tensors of one op. Arithmetic is in f32
// whatever the type, and each result is rounded once, to nearest even. Elementwise ops may write
// over their input. No tensor may be empty, and a view needs no more than its element's alignment.
// Equal inputs give equal bits on one device.

#include <cstdint>
#include <functional>

#include <millrace/devices/tensor.hpp>

namespace millrace::ops {

/// Sets every byte to zero.
struct Zero {
  TensorView output;  // any type
};

/// output = input * scale + shift.
struct Convert {
  TensorView input;   // u8, i32 or real
  TensorView output;  // any real type, as many elements
  float scale = 1;
  float shift = 0;
};

struct Add {
  TensorView left, right, output;  // real, one shape
};

enum class Activation : std::uint8_t { none, relu };

/// output = activation(input weight^T + bias).
struct Linear {
  TensorView input;   // real [rows, in]
  TensorView weight;  // real [out, in]
  TensorView bias;    // real [out], or none; a GPU may round a large product before adding it
  TensorView output;  // real [rows, out]
  Activation activation = Activation::none;
};

/// input_gradient = output_gradient weight.
struct LinearInputGradient {
  TensorView output_gradient;  // real [rows, out]
  TensorView weight;           // real [out, in]
  TensorView input_gradient;   // real [rows, in]
};

/// weight_gradient = output_gradient^T input, and bias_gradient = the sum of output_gradient's
/// rows. Either may be none. Unless `accumulate` is set, their old contents are never read.
struct LinearParameterGradient {
  TensorView output_gradient;  // real [rows, out]
  TensorView input;            // real [rows, in]
  TensorView weight_gradient;  // f32 [out, in]
  TensorView bias_gradient;    // f32 [out]
  bool accumulate = false;
};

/// NaN stays NaN.
struct Relu {
  TensorView input, output;  // real, one shape
};

/// input_gradient = 0 where output <= 0, else output_gradient.
struct ReluGradient {
  TensorView output, output_gradient, input_gradient;  // real, one shape
};

/// Zeroes elements with `probability` and multiplies the rest by 1 / (1 - probability). It is its
/// own gradient. Element j of sample i is kept if half j % 2 (the low one first) of
/// `Random(keys[i]).fork(site).at(j / 2)` is at least `dropout_threshold(probability)`.
struct Dropout {
  TensorView input, output;  // real [samples, ...]
  TensorView keys;           // i64 [samples]
  std::uint32_t site = 0;    // tells the dropout layers of a model apart
  float probability = 0;     // in [0, 1)
};

constexpr std::uint32_t dropout_threshold(float probability) {
  return static_cast<std::uint32_t>(static_cast<double>(probability) * 0x1p32);
}

/// Where a loss op puts the gradient of its summed losses, times `scale` and `*loss_scale`.
struct LossGradient {
  TensorView output;  // like the op's first tensor, or none
  float scale = 1;
  TensorView loss_scale;  // f32 [1], or none
};

/// Softmax cross-entropy of each row, with PyTorch's label smoothing. A row with a negative target
/// is padding: its loss and gradient are 0. A target past the last class makes both NaN.
struct CrossEntropy {
  TensorView logits;       // real [rows, classes]
  TensorView targets;      // i32 [rows]
  TensorView losses;       // f32 [rows]
  TensorView predictions;  // i32 [rows]: the first largest logit; always a valid class
  LossGradient gradient;   // its output may be `logits` itself, so that nothing else is stored
  float smoothing = 0;
  /// If not 0, later columns only pad the rows: they are ignored, and their gradient is 0.
  std::int64_t classes = 0;
};

/// The mean squared difference within each row.
struct MeanSquaredError {
  TensorView outputs;  // real [rows, width]
  TensorView targets;  // f32 [rows, width]
  TensorView losses;   // f32 [rows]
  LossGradient gradient;
};

/// Adds a batch to running totals, leaving out rows with a negative target. `totals` starts with
/// the three sums below. If it is longer, three runs of one count for each class follow: rows
/// predicted correctly, rows predicted as the class, and rows whose target is the class. A target
/// past the last class is left out of the third.
struct AccumulateMetrics {
  enum Index : std::uint8_t { loss_sum, count, correct, per_class };

  TensorView losses;       // f32 [rows], summed in f64
  TensorView predictions;  // i32 [rows], or none
  TensorView targets;      // i32 [rows], or none along with `predictions`
  TensorView totals;       // f32 or f64, [3] or [3 + 3 * classes]
};

/// An op of your own. `cpu` runs in the stream's order, on the device's thread. `cuda` is called
/// at once, with the device current, to launch its kernels on the `cudaStream_t` that it gets.
struct Custom {
  const char* name = "custom";
  std::function<void()> cpu;
  std::function<void(void* stream)> cuda;
};

}  // namespace millrace::ops
