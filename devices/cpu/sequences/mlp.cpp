#include <millrace/devices/cpu/kernels.hpp>
#include <millrace/devices/cpu/sequences/loops.hpp>

namespace millrace::cpu {

void Kernels::run(const ops::LinearGelu& op) {
  float* output = place(op.output, Slot::result);
  float* before = op.before_gelu ? place(op.before_gelu, Slot::second_result) : output;
  multiply(linear_matmul(op.input, op.weight, op.bias, before),
           [&](std::int64_t first, std::int64_t count) {
             loops::gelu(op.form, before + first, count, output + first);
           });
  if (op.before_gelu) settle(before, op.before_gelu);
  settle(output, op.output);
}

void Kernels::run(const ops::LinearInputGeluGradient& op) {
  float* result = place(op.input_gradient, Slot::result);
  const float* before = widened(op.before_gelu, Slot::second_result);
  multiply(input_gradient_matmul(op.output_gradient, op.weight, result),
           [&](std::int64_t first, std::int64_t count) {
             loops::gelu_gradient(op.form, before + first, count, result + first);
           });
  settle(result, op.input_gradient);
}

void Kernels::run(const ops::Gate& op) {
  const std::int64_t width = op.output.shape[1];
  const float* input = widened(op.input, Slot::left);
  float* output = place(op.output, Slot::result);
  workers_.for_each(op.output.shape[0], 2 * width, [&](std::int64_t row) {
    loops::gate(input + (2 * row * width), width, output + (row * width));
  });
  settle(output, op.output);
}

void Kernels::run(const ops::GateGradient& op) {
  const std::int64_t width = op.output_gradient.shape[1];
  const float* input = widened(op.forward.input, Slot::left);
  const float* gradient = widened(op.output_gradient, Slot::right);
  float* result = place(op.input_gradient, Slot::result);
  float* output = place(op.forward.output, Slot::second_result);
  workers_.for_each(op.output_gradient.shape[0], 2 * width, [&](std::int64_t row) {
    const std::int64_t at = row * width;
    loops::gate_gradient(input + (2 * at), gradient + at, width, result + (2 * at), output + at);
  });
  settle(result, op.input_gradient);
  settle(output, op.forward.output);
}

}  // namespace millrace::cpu
