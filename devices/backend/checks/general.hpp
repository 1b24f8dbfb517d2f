#pragma once

// The checks of the ops in general_ops.hpp. The elementwise ones share those of basic.hpp.

#include <string>

#include <millrace/devices/any_op.hpp>
#include <millrace/devices/backend/op_check.hpp>

namespace millrace::backend {

inline void check_columns(const OpCheck& check, Operand matrix, std::int64_t first,
                          std::int64_t count) {
  if (first >= 0 && count > 0 && first <= matrix.view.shape[1] - count) return;
  check.refuse(matrix, "a matrix with " + std::to_string(count) + " columns from column " +
                           std::to_string(first) + " on");
}

inline void check_middle_axis(const OpCheck& check, Operand with, Operand without) {
  check.real(with);
  const Shape& shape = with.view.shape;
  if (shape.rank() != 3) check.refuse(with, "[outer, length, inner]");
  check.is(without, with.view.type, {shape[0], shape[2]}, &with);
}

inline void validate(const OpCheck& check, const ops::Softmax& op) {
  check.real_matrix({"input", op.input});
  check.like({"output", op.output}, {"input", op.input});
}

inline void validate(const OpCheck& check, const ops::SoftmaxGradient& op) {
  check.real_matrix({"output", op.output});
  check.like({"output_gradient", op.output_gradient}, {"output", op.output});
  check.like({"input_gradient", op.input_gradient}, {"output", op.output});
}

inline void validate(const OpCheck& check, const ops::CopyColumns& op) {
  const Operand input{"input", op.input};
  const Operand output{"output", op.output};
  check.real_matrix(input);
  check.real_matrix(output);
  check.is(output, op.input.type, {op.input.shape[0], op.output.shape[1]}, &input);
  check_columns(check, input, op.first_input, op.count);
  check_columns(check, output, op.first_output, op.count);
}

inline void validate(const OpCheck& check, const ops::SumAxis& op) {
  check_middle_axis(check, {"input", op.input}, {"output", op.output});
}

inline void validate(const OpCheck& check, const ops::RepeatAxis& op) {
  check_middle_axis(check, {"output", op.output}, {"input", op.input});
}

}  // namespace millrace::backend
