#pragma once

// Our own kernels, as host functions that enqueue them. The device must be current, and the ops
// must have passed `Stream::run`'s checks.

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>

#include <cuda_runtime_api.h>

#include <millrace/devices/ops.hpp>
#include <millrace/devices/sequence_ops.hpp>
#include <millrace/devices/update_ops.hpp>

namespace millrace::cuda {

struct LaunchContext {
  static constexpr std::size_t scratch_bytes = std::size_t{5} << 20U;

  cudaStream_t stream = nullptr;
  int multiprocessors = 1;
  /// Device memory for partial sums, aligned to 256 bytes, that only this stream uses.
  void* scratch = nullptr;
};

/// Fails as a launch would on a GPU that this build has no code for.
cudaError_t look_up_a_kernel();

void run(const LaunchContext& context, const ops::Convert& op);
void run(const LaunchContext& context, const ops::Add& op);
void run(const LaunchContext& context, const ops::Relu& op);
void run(const LaunchContext& context, const ops::ReluGradient& op);
void run(const LaunchContext& context, const ops::Dropout& op);
void run(const LaunchContext& context, const ops::CrossEntropy& op);
void run(const LaunchContext& context, const ops::MeanSquaredError& op);
void run(const LaunchContext& context, const ops::AccumulateMetrics& op);
void run(const LaunchContext& context, const ops::SumSquares& op);
void run(const LaunchContext& context, const ops::PlanUpdate& op);
void run(const LaunchContext& context, const ops::SgdUpdate& op);
void run(const LaunchContext& context, const ops::AdamUpdate& op);
void run(const LaunchContext& context, const ops::RmspropUpdate& op);

/// A bias gradient: the sum of a matrix's rows.
struct SumRows {
  TensorView matrix;  // real [rows, columns]
  TensorView sum;     // f32 [columns]
  bool accumulate = false;
};
void run(const LaunchContext& context, const SumRows& op);

/// The same for up to three matrices that lie side by side.
struct SumRowGroups {
  struct Group {
    float* sum = nullptr;  // [columns], or null
    bool accumulate = false;
  };

  TensorView matrix;  // real [rows, groups * columns]
  std::int64_t columns = 0;
  Group first, second, third;
};
void run(const LaunchContext& context, const SumRowGroups& op);

/// Copies one row into every row of a matrix.
struct RepeatRow {
  TensorView row;     // real [columns]
  TensorView matrix;  // real [rows, columns]
};
void run(const LaunchContext& context, const RepeatRow& op);

/// output = activation(product + bias), rounded once.
struct AddBias {
  TensorView product;  // f32 [rows, columns]
  TensorView bias;     // real [columns]
  TensorView output;   // real [rows, columns]
  ops::Activation activation = ops::Activation::none;
};
void run(const LaunchContext& context, const AddBias& op);

/// Either may write over its input.
struct Gelu {
  TensorView input, output;  // real, one shape
  ops::Gelu form = ops::Gelu::tanh;
};
struct GeluGradient {
  TensorView input, output_gradient, input_gradient;  // real, one shape
  ops::Gelu form = ops::Gelu::tanh;
};
void run(const LaunchContext& context, const Gelu& op);
void run(const LaunchContext& context, const GeluGradient& op);

/// output = activation(left right + bias), with either factor stored transposed.
struct Matmul {
  enum class Gelu : std::uint8_t { none, forward, gradient };
  /// The elements from one row of a matrix to the next, or 0 if it is dense, and from one matrix of
  /// a batch to the next.
  struct Strides {
    std::int64_t row = 0;
    std::int64_t batch = 0;

    std::int64_t pitch(const TensorView& matrix) const { return row > 0 ? row : matrix.shape[1]; }
    auto operator<=>(const Strides&) const = default;
  };

  TensorView left;    // real [rows, depth]
  TensorView right;   // real [depth, columns]
  TensorView output;  // like the factors, or f32: [rows, columns]
  bool left_transposed = false;
  bool right_transposed = false;
  TensorView bias;  // like `output`: [columns]; or none
  ops::Activation activation = ops::Activation::none;
  /// Adds to the output's old contents. Not with a bias or an activation.
  bool accumulate = false;
  /// Applies GELU, or multiplies by its slope at `before_gelu`.
  Gelu gelu = Gelu::none;
  TensorView before_gelu;  // like `output`; a forward pass writes it, unless it is none
  ops::Gelu gelu_form = ops::Gelu::tanh;
  /// The views are then the first matrices. Not with a bias, an activation or GELU.
  std::int64_t batches = 1;
  std::array<Strides, 3> strides{};  // left, right, output
  /// No timing picks its algorithm, so that GPUs of one kind get the same bits.
  bool same_on_replicas = false;

  std::int64_t rows() const { return output.shape[0]; }
  std::int64_t columns() const { return output.shape[1]; }
  std::int64_t depth() const { return left.shape[left_transposed ? 0 : 1]; }
};
/// Slow, and only for what cuBLASLt turns down. It knows nothing of GELU.
void run(const LaunchContext& context, const Matmul& op);

}  // namespace millrace::cuda
