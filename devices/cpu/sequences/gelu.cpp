#include <millrace/devices/cpu/kernels.hpp>
#include <millrace/devices/cpu/sequences/loops.hpp>

namespace millrace::cpu {

void Kernels::run(const ops::LinearGelu& op) {
  float* output = place(op.output, Slot::result);
  float* before = op.before_gelu ? place(op.before_gelu, Slot::second_result) : output;
  multiply(linear_matmul(op.input, op.weight, op.bias, before),
           [&](std::int64_t first, std::int64_t count) {
             loops::gelu(before + first, count, output + first);
           });
  if (op.before_gelu) settle(before, op.before_gelu);
  settle(output, op.output);
}

void Kernels::run(const ops::LinearInputGeluGradient& op) {
  float* result = place(op.input_gradient, Slot::result);
  const float* before = widened(op.before_gelu, Slot::second_result);
  multiply(input_gradient_matmul(op.output_gradient, op.weight, result),
           [&](std::int64_t first, std::int64_t count) {
             loops::gelu_gradient(before + first, count, result + first);
           });
  settle(result, op.input_gradient);
}

}  // namespace millrace::cpu
