#include <cstdlib>
#include <memory>

#include <cxxabi.h>

#include <millrace/base/error.hpp>
#include <millrace/devices/backend/op_check.hpp>

namespace millrace::backend {

void OpCheck::present(Operand tensor) const {
  if (!tensor.view || tensor.view.elements() == 0) refuse(tensor, "a tensor with elements");
}

void OpCheck::real(Operand tensor) const {
  present(tensor);
  if (!is_real(tensor.view.type)) refuse(tensor, "f32, bf16 or f16");
}

void OpCheck::real_matrix(Operand tensor) const {
  real(tensor);
  if (tensor.view.shape.rank() != 2) refuse(tensor, "a matrix");
}

void OpCheck::is(Operand tensor, DType type, const Shape& shape, const Operand* basis) const {
  if (!tensor.view || tensor.view.type != type || tensor.view.shape != shape) {
    refuse(tensor, to_string(type) + to_string(shape), basis);
  }
}

void OpCheck::none_or(Operand tensor, DType type, const Shape& shape, const Operand* basis) const {
  if (tensor.view) is(tensor, type, shape, basis);
}

void OpCheck::like(Operand tensor, Operand basis) const {
  is(tensor, basis.view.type, basis.view.shape, &basis);
}

void OpCheck::as_many(Operand tensor, DType type, std::int64_t elements, Operand basis) const {
  if (!tensor.view || tensor.view.type != type || tensor.view.elements() != elements) {
    refuse(tensor, to_string(type) + " with " + std::to_string(elements) + " elements", &basis);
  }
}

void OpCheck::aligned(Operand tensor) const {
  if (reinterpret_cast<std::uintptr_t>(tensor.view.data) % 16 != 0) {
    refuse(tensor, "aligned to 16 bytes");
  }
}

void OpCheck::dropout_probability(float probability) const {
  const bool in_range = probability >= 0 && probability < 1;
  if (!in_range) refuse("probability must be in [0, 1), but is " + std::to_string(probability));
}

void OpCheck::refuse(Operand tensor, const std::string& wanted, const Operand* basis) const {
  const std::string cause =
      basis == nullptr ? "" : std::string(" to fit ") + basis->name + " " + to_string(basis->view);
  refuse(tensor.name + (" must be " + wanted) + cause + ", but is " + to_string(tensor.view));
}

void OpCheck::refuse(const std::string& problem) const {
  const std::unique_ptr<char, decltype(&std::free)> demangled(
      abi::__cxa_demangle(op_->name(), nullptr, nullptr, nullptr), std::free);
  const std::string name = demangled ? demangled.get() : op_->name();
  throw Error(name.substr(name.rfind(':') + 1) + ": " + problem);
}

}  // namespace millrace::backend
