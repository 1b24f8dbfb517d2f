#pragma once

// What the general functions share. Those here record nothing on the tape.

#include <optional>
#include <span>

#include <millrace/models/detail/layer_parts.hpp>
#include <millrace/models/functions.hpp>

namespace millrace::detail {

/// These throw an `Error` that names the `function`.
void require_elements(const char* function, const Value& value);
void require_real(const char* function, const Tape& tape, const Value& value);
void require_reals(const char* function, const Tape& tape, const Value& left, const Value& right);
/// From 0 on.
int axis_within(const char* function, const Tensor& tensor, int axis);

inline Tensor as_shape(const Tensor& tensor, const Shape& shape) {
  return tensor.alias(tensor.reshaped(shape));
}

/// [outer, length, inner], where the length is that of axes [first, end).
Shape around_axes(const Shape& shape, int first, int end);
/// With leading axes of the extent 1.
Shape with_rank(const Shape& shape, int rank);
/// None if they do not broadcast.
std::optional<Shape> broadcast_shape(const Shape& left, const Shape& right);

Tensor permuted(Tape& tape, const Tensor& input, std::span<const int> axes);
Tensor repeated_to(Tape& tape, const Tensor& input, const Shape& shape);
/// Over the axes that `shape` lacks, or where it has the extent 1. A sum is the gradient of
/// `repeated_to`.
Tensor reduced_to(Tape& tape, const Tensor& input, const Shape& shape,
                  ops::Reduction reduction = ops::Reduction::sum, float factor = 1);
Tensor combined(Tape& tape, ops::BinaryFunction function, const Tensor& left, const Tensor& right);
Tensor scaled_by(Tape& tape, const Tensor& input, float factor, float shift = 0);

}  // namespace millrace::detail
