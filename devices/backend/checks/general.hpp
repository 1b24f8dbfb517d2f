#pragma once

// The checks of the ops in general_ops.hpp.

#include <millrace/devices/any_op.hpp>
#include <millrace/devices/backend/op_check.hpp>

namespace millrace::backend {

inline const Shape& check_three_axes(const OpCheck& check, Operand tensor, const char* axes) {
  check.real(tensor);
  if (tensor.view.shape.rank() != 3) check.refuse(tensor, axes);
  return tensor.view.shape;
}

inline void check_broadcast(const OpCheck& check, Operand input, Operand output) {
  check.real(input);
  const Shape& shape = input.view.shape;
  bool fits = input.view.type == output.view.type && shape.rank() <= output.view.shape.rank();
  for (int axis = -1; fits && axis >= -shape.rank(); --axis) {
    fits = shape[axis] == 1 || shape[axis] == output.view.shape[axis];
  }
  if (!fits) check.refuse(input, "of a type and shape that broadcast", &output);
}

inline void check_block(const OpCheck& check, Operand tensor, const Shape& extents,
                        const ops::StridedCopy::Place& place) {
  check.present(tensor);
  bool fits = place.offset >= 0 && extents.elements() > 0;
  std::int64_t last = place.offset;
  for (int axis = 0; axis < extents.rank(); ++axis) {
    fits = fits && place.strides.at(axis) >= 0;
    last += (extents[axis] - 1) * place.strides.at(axis);
  }
  if (fits && last < tensor.view.elements()) return;
  check.refuse(tensor, "a tensor that holds the block of " + to_string(extents));
}

/// `picked` has a value for each index into the middle axis of `whole`.
inline void check_indices(const OpCheck& check, Operand whole, const TensorView& indices,
                          Operand picked, DType whole_type) {
  const Shape& all = check_three_axes(check, whole, "[outer, length, inner]");
  const Shape& some = check_three_axes(check, picked, "[outer, count, inner]");
  check.is(whole, whole_type, some.with(1, all[1]), &picked);
  check.is({"indices", indices}, DType::i32, some, &picked);
}

inline void validate(const OpCheck& check, const ops::UnaryGradient& op) {
  const Operand saved{"saved", op.saved};
  check.real(saved);
  check.like({"output_gradient", op.output_gradient}, saved);
  check.like({"input_gradient", op.input_gradient}, saved);
}

inline void validate(const OpCheck& check, const ops::Binary& op) {
  const Operand output{"output", op.output};
  check.real(output);
  check_broadcast(check, {"left", op.left}, output);
  check_broadcast(check, {"right", op.right}, output);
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

inline void validate(const OpCheck& check, const ops::StridedCopy& op) {
  const Operand input{"input", op.input};
  const Operand output{"output", op.output};
  check_block(check, input, op.extents, op.from);
  check.is(output, op.input.type, op.output.shape, &input);
  check_block(check, output, op.extents, op.to);
}

inline void validate(const OpCheck& check, const ops::Reduce& op) {
  const Operand input{"input", op.input};
  const Shape& shape = check_three_axes(check, input, "[outer, length, inner]");
  check.is({"output", op.output}, op.input.type, {shape[0], shape[2]}, &input);
}

inline void validate(const OpCheck& check, const ops::BatchedMatmul& op) {
  const Operand output{"output", op.output};
  const Shape& shape = check_three_axes(check, output, "[batches, rows, columns]");
  check_three_axes(check, {"left", op.left}, "[batches, rows, depth]");
  if (op.left_transposed && op.right_transposed) check.refuse("only one factor may be transposed");
  const auto stored = [&](std::int64_t rows, std::int64_t columns, bool transposed) {
    return transposed ? Shape{shape[0], columns, rows} : Shape{shape[0], rows, columns};
  };
  const DType type = op.output.type;
  check.is({"left", op.left}, type, stored(shape[1], op.depth(), op.left_transposed), &output);
  check.is({"right", op.right}, type, stored(op.depth(), shape[2], op.right_transposed), &output);
}

inline void validate(const OpCheck& check, const ops::TakeAlongAxis& op) {
  check_indices(check, {"input", op.input}, op.indices, {"output", op.output}, op.output.type);
}

inline void validate(const OpCheck& check, const ops::ScatterAdd& op) {
  check_indices(check, {"sums", op.sums}, op.indices, {"input", op.input}, DType::f32);
}

}  // namespace millrace::backend
