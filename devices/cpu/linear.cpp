#include <algorithm>

#include <millrace/devices/cpu/kernels.hpp>
#include <millrace/devices/cpu/loops.hpp>

namespace millrace::cpu {

Matmul Kernels::linear_matmul(const TensorView& input, const TensorView& weight,
                              const TensorView& bias, float* result) {
  return {.left = widened(input, Slot::left),
          .right = widened(weight, Slot::right),
          .result = result,
          .rows = input.shape[0],
          .columns = weight.shape[0],
          .depth = input.shape[1],
          .transposed = Transposed::right,
          .bias = widened(bias, Slot::bias)};
}

Matmul Kernels::input_gradient_matmul(const TensorView& output_gradient, const TensorView& weight,
                                      float* result) {
  return {.left = widened(output_gradient, Slot::left),
          .right = widened(weight, Slot::right),
          .result = result,
          .rows = output_gradient.shape[0],
          .columns = weight.shape[1],
          .depth = weight.shape[0]};
}

void Kernels::run(const ops::Linear& op) {
  Matmul matmul = linear_matmul(op.input, op.weight, op.bias, place(op.output, Slot::result));
  matmul.relu = op.activation == ops::Activation::relu;
  multiply(matmul);
  settle(matmul.result, op.output);
}

void Kernels::run(const ops::LinearInputGradient& op) {
  float* input_gradient = place(op.input_gradient, Slot::result);
  multiply(input_gradient_matmul(op.output_gradient, op.weight, input_gradient));
  settle(input_gradient, op.input_gradient);
}

void Kernels::run(const ops::LinearParameterGradient& op) {
  const float* gradient = widened(op.output_gradient, Slot::left);
  const std::int64_t rows = op.output_gradient.shape[0];
  if (!op.weight_gradient) {
    sum_rows(gradient, rows, op.bias_gradient, op.accumulate);
    return;
  }
  if (op.bias_gradient && !op.accumulate) std::ranges::fill(op.bias_gradient.span<float>(), 0.0F);
  multiply({.left = gradient,
            .right = widened(op.input, Slot::right),
            .result = op.weight_gradient.as<float>(),
            .rows = op.output_gradient.shape[1],
            .columns = op.input.shape[1],
            .depth = rows,
            .transposed = Transposed::left,
            .accumulate = op.accumulate,
            .left_sums = op.bias_gradient.as<float>()});
}

void Kernels::sum_rows(const float* matrix, std::int64_t rows, const TensorView& sums,
                       bool accumulate) {
  if (!sums) return;
  if (!accumulate) std::ranges::fill(sums.span<float>(), 0.0F);
  loops::add_rows(matrix, rows, sums.elements(), sums.as<float>());
}

}  // namespace millrace::cpu
