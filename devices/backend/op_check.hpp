#pragma once

#include <string>
#include <typeinfo>

#include <millrace/devices/tensor.hpp>

namespace millrace::backend {

/// A tensor of an op, under the name of its field.
struct Operand {
  const char* name;
  const TensorView& view;
};

/// The checks behind `Stream::run`. Each throws an `Error` that names the op, the field and what it
/// held. None lets an absent or empty tensor pass, and none builds a string unless it fails.
class OpCheck {
 public:
  explicit OpCheck(const std::type_info& op) : op_(&op) {}

  void present(Operand tensor) const;
  void real(Operand tensor) const;
  void real_matrix(Operand tensor) const;
  /// `basis` is the tensor that the demand follows from, if there is one.
  void is(Operand tensor, DType type, const Shape& shape, const Operand* basis = nullptr) const;
  void none_or(Operand tensor, DType type, const Shape& shape,
               const Operand* basis = nullptr) const;
  /// The same type and shape.
  void like(Operand tensor, Operand basis) const;
  /// Of `type`, in any shape.
  void as_many(Operand tensor, DType type, Operand basis) const {
    as_many(tensor, type, basis.view.elements(), basis);
  }
  void as_many(Operand tensor, DType type, std::int64_t elements, Operand basis) const;
  /// To 16 bytes. An absent tensor passes.
  void aligned(Operand tensor) const;
  void dropout_probability(float probability) const;

  [[noreturn]] void refuse(Operand tensor, const std::string& wanted,
                           const Operand* basis = nullptr) const;
  [[noreturn]] void refuse(const std::string& problem) const;

 private:
  const std::type_info* op_;
};

constexpr bool is_real(DType type) {
  return type == DType::f32 || type == DType::bf16 || type == DType::f16;
}

}  // namespace millrace::backend
