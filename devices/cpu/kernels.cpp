#include <millrace/devices/cpu/kernels.hpp>

namespace millrace::cpu {

float* Kernels::place(const TensorView& tensor, Slot slot) {
  if (tensor.type == DType::f32) return tensor.as<float>();
  return scratch_.take(slot, tensor.elements());
}

const float* Kernels::widened(const TensorView& tensor, Slot slot) {
  if (!tensor) return nullptr;
  float* values = place(tensor, slot);
  if (values != tensor.data) run(ops::Convert{tensor, {values, tensor.shape}});
  return values;
}

void Kernels::settle(float* values, const TensorView& tensor) {
  if (values != tensor.data) run(ops::Convert{{values, tensor.shape}, tensor});
}

}  // namespace millrace::cpu
