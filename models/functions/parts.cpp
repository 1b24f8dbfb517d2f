#include <algorithm>
#include <vector>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/devices/backend/op_check.hpp>
#include <millrace/models/functions/parts.hpp>

namespace millrace::detail {

void require_elements(const char* function, const Value& value) {
  if (value.tensor && value.tensor.elements() > 0) return;
  throw Error(fmt::format("{}: needs elements, but got {}", function, to_string(value.tensor)));
}

void require_real(const char* function, const Tape& tape, const Value& value) {
  require_elements(function, value);
  if (backend::is_real(value.tensor.type)) return;
  throw Error(fmt::format(
      "{}: this pass is in {}, but got {}; cast it, or pass a batch through normalize first",
      function, to_string(tape.real()), to_string(value.tensor)));
}

void require_reals(const char* function, const Tape& tape, const Value& left, const Value& right) {
  require_real(function, tape, left);
  require_real(function, tape, right);
  if (left.tensor.type == right.tensor.type) return;
  throw Error(
      fmt::format("{}: {} and {} differ in type; cast one, or pass a batch through normalize first",
                  function, to_string(left.tensor), to_string(right.tensor)));
}

int axis_within(const char* function, const Tensor& tensor, int axis) {
  const int rank = tensor.shape.rank();
  if (axis >= -rank && axis < rank) return axis < 0 ? axis + rank : axis;
  throw Error(fmt::format("{}: {} has no axis {}", function, to_string(tensor), axis));
}

Shape around_axes(const Shape& shape, int first, int end) {
  const auto extents = shape.extents();
  return {Shape(extents.first(first)).elements(),
          Shape(extents.subspan(first, end - first)).elements(),
          Shape(extents.subspan(end)).elements()};
}

Shape with_rank(const Shape& shape, int rank) {
  Shape padded = shape;
  while (padded.rank() < rank) padded = padded.batched(1);
  return padded;
}

std::optional<Shape> broadcast_shape(const Shape& left, const Shape& right) {
  Shape wide = with_rank(left, right.rank());
  for (int axis = -right.rank(); axis < 0; ++axis) {
    if (wide[axis] == 1) wide = wide.with(axis, right[axis]);
    if (right[axis] != 1 && right[axis] != wide[axis]) return std::nullopt;
  }
  return wide;
}

Tensor permuted(Tape& tape, const Tensor& input, std::span<const int> axes) {
  const ops::Strides own = ops::strides_of(input.shape);
  Shape shape = input.shape;
  ops::Strides strides{};
  for (int axis = 0; axis < shape.rank(); ++axis) {
    shape = shape.with(axis, input.shape[axes[axis]]);
    strides.at(axis) = own.at(axes[axis]);
  }
  Tensor output = tape.take(shape, input.type);
  tape.stream().run(ops::StridedCopy{input, output, shape, {strides}, {ops::strides_of(shape)}});
  return output;
}

Tensor repeated_to(Tape& tape, const Tensor& input, const Shape& shape) {
  if (input.elements() == shape.elements()) return as_shape(input, shape);
  Tensor output = tape.take(shape, input.type);
  tape.stream().run(ops::StridedCopy{input,
                                     output,
                                     shape,
                                     {ops::broadcast_strides(input.shape, shape)},
                                     {ops::strides_of(shape)}});
  return output;
}

Tensor reduced_to(Tape& tape, const Tensor& input, const Shape& shape, ops::Reduction reduction,
                  float factor) {
  if (input.elements() == shape.elements() && factor == 1) return as_shape(input, shape);
  const int rank = input.shape.rank();
  const Shape narrow = with_rank(shape, rank);
  std::vector<int> kept;
  std::vector<int> reduced;
  for (int axis = 0; axis < rank; ++axis) {
    (narrow[axis] == input.shape[axis] ? kept : reduced).push_back(axis);
  }
  const std::int64_t length = input.elements() / shape.elements();
  Shape around = reduced.empty() ? Shape{1, 1, input.elements()}
                                 : around_axes(input.shape, reduced.front(), reduced.back() + 1);
  Tensor source = input;
  // Axes that are no neighbours become the first ones, so that the result is still rounded once.
  if (around[1] != length) {
    reduced.insert(reduced.end(), kept.begin(), kept.end());
    source = permuted(tape, input, reduced);
    around = {1, length, shape.elements()};
  }
  Tensor output = tape.take(shape, input.type);
  tape.stream().run(ops::Reduce{source.reshaped(around), output.reshaped({around[0], around[2]}),
                                reduction, factor});
  return output;
}

Tensor combined(Tape& tape, ops::BinaryFunction function, const Tensor& left, const Tensor& right) {
  // The op refuses what does not broadcast.
  Tensor output =
      tape.take(broadcast_shape(left.shape, right.shape).value_or(left.shape), left.type);
  tape.stream().run(ops::Binary{left, right, output, function});
  return output;
}

Tensor scaled_by(Tape& tape, const Tensor& input, float factor, float shift) {
  Tensor output = take_like(tape, input);
  tape.stream().run(ops::Convert{input, output, factor, shift});
  return output;
}

}  // namespace millrace::detail
