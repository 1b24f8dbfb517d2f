#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <millrace/base/error.hpp>
#include <millrace/models/detail/layer_parts.hpp>
#include <millrace/models/layers.hpp>

namespace millrace {
namespace {

using detail::as_matrix;
using detail::record_unary;
using detail::take_like;

void require_real(const char* op, const Tape& tape, const Value& value) {
  const Tensor& tensor = value.tensor;
  if (!tensor || tensor.elements() == 0 || tensor.shape.rank() == 0) {
    throw Error(fmt::format("{}: needs axes and elements, but got {}", op, to_string(tensor)));
  }
  if (tensor.type == tape.real()) return;
  throw Error(
      fmt::format("{}: this pass is in {}, but got {}; pass a batch through normalize first", op,
                  to_string(tape.real()), to_string(tensor)));
}

int axis_within(const char* op, const Tensor& tensor, int axis) {
  const int rank = tensor.shape.rank();
  if (axis >= -rank && axis < rank) return axis < 0 ? axis + rank : axis;
  throw Error(fmt::format("{}: {} has no axis {}", op, to_string(tensor), axis));
}

/// [outer, length, inner], where the length is that of axes [first, end).
Shape around_axes(const Shape& shape, int first, int end) {
  const auto extents = shape.extents();
  return {Shape(extents.first(first)).elements(),
          Shape(extents.subspan(first, end - first)).elements(),
          Shape(extents.subspan(end)).elements()};
}

Tensor summed_along(Tape& tape, const Tensor& input, const Shape& around, const Shape& shape,
                    float factor) {
  Tensor output = tape.take(shape, input.type);
  tape.stream().run(
      ops::SumAxis{input.reshaped(around), output.reshaped({around[0], around[2]}), factor});
  return output;
}

Tensor repeated_along(Tape& tape, const Tensor& input, const Shape& around, const Shape& shape,
                      float factor) {
  Tensor output = tape.take(shape, input.type);
  tape.stream().run(
      ops::RepeatAxis{input.reshaped({around[0], around[2]}), output.reshaped(around), factor});
  return output;
}

/// Repeats the axes of extent 1 to those of `other`. Neighbouring ones take a single op.
Value broadcast_to(Tape& tape, Value value, const Shape& other) {
  for (int first = 0; first < other.rank(); ++first) {
    const Shape narrow = value.tensor.shape;
    Shape wide = narrow;
    int end = first;
    for (; end < other.rank() && narrow[end] == 1; ++end) wide = wide.with(end, other[end]);
    if (wide == narrow) continue;
    const Shape around = around_axes(wide, first, end);
    value = record_unary(tape, repeated_along(tape, value.tensor, around, wide, 1), value,
                         [=](Tape& back, const Tensor& gradient) {
                           return summed_along(back, gradient, around, narrow, 1);
                         });
  }
  return value;
}

std::pair<Value, Value> broadcast(const char* op, Tape& tape, const Value& left,
                                  const Value& right) {
  require_real(op, tape, left);
  require_real(op, tape, right);
  const Shape& first = left.tensor.shape;
  const Shape& second = right.tensor.shape;
  if (first == second) return {left, right};
  const auto fits = [](std::int64_t a, std::int64_t b) { return a == b || a == 1 || b == 1; };
  if (!std::ranges::equal(first.extents(), second.extents(), fits)) {
    throw Error(fmt::format("{}: {} and {} need as many axes, with extents that are equal or 1", op,
                            to_string(first), to_string(second)));
  }
  return {broadcast_to(tape, left, second), broadcast_to(tape, right, first)};
}

Tensor product_of(Tape& tape, const Tensor& left, const Tensor& right) {
  Tensor product = take_like(tape, left);
  tape.stream().run(ops::Multiply{left, right, product});
  return product;
}

Value activate(const char* op, Tape& tape, const Value& input, ops::SmoothActivation function) {
  require_real(op, tape, input);
  const Tensor output = take_like(tape, input.tensor);
  tape.stream().run(ops::Activate{input.tensor, output, function});
  return record_unary(tape, output, input, [=](Tape& back, const Tensor& gradient) {
    Tensor result = take_like(back, gradient);
    back.stream().run(ops::ActivateGradient{output, gradient, result, function});
    return result;
  });
}

/// A matrix whose rows hold `axis` and those after it.
TensorView from_axis(const TensorView& tensor, int axis) {
  const Shape around = around_axes(tensor.shape, axis, tensor.shape.rank());
  return tensor.reshaped({around[0], around[1]});
}

}  // namespace

Value cast(Tape& tape, const Value& input, DType type) {
  if (input.tensor.type == type) return input;
  Tensor output = tape.take(input.tensor.shape, type);
  tape.stream().run(ops::Convert{input.tensor, output});
  return record_unary(tape, std::move(output), input,
                      [from = input.tensor.type](Tape& back, const Tensor& gradient) {
                        Tensor converted = back.take(gradient.shape, from);
                        back.stream().run(ops::Convert{gradient, converted});
                        return converted;
                      });
}

Value value_of(Tape& tape, Parameter parameter) {
  if (!parameter) throw Error("value_of: got no parameter");
  return tape.record(Tensor(tape.weights(parameter), nullptr), {}, {parameter},
                     [parameter](Tape& back, const Tensor& gradient) {
                       const auto [values, accumulate] = back.gradient_of(parameter);
                       if (!accumulate) return back.stream().run(ops::Convert{gradient, values});
                       const Tensor term = take_like(back, values);
                       back.stream().run(ops::Convert{gradient, term});
                       back.stream().run(ops::Add{values, term, values});
                     });
}

Value add(Tape& tape, const Value& left, const Value& right) {
  const auto [first, second] = broadcast("add", tape, left, right);
  Tensor sum = take_like(tape, first.tensor);
  tape.stream().run(ops::Add{first.tensor, second.tensor, sum});
  const auto backward = [entries = std::array{first.entry, second.entry}](Tape& back,
                                                                          const Tensor& gradient) {
    for (const int entry : entries) back.add_gradient({.entry = entry}, gradient);
  };
  return tape.record(std::move(sum), {first, second}, {}, backward);
}

Value multiply(Tape& tape, const Value& left, const Value& right) {
  const auto factors = broadcast("multiply", tape, left, right);
  const auto& [first, second] = factors;
  return tape.record(product_of(tape, first.tensor, second.tensor), {first, second}, {},
                     [factors](Tape& back, const Tensor& gradient) {
                       const auto& [a, b] = factors;
                       if (a.wants_gradient())
                         back.add_gradient(a, product_of(back, gradient, b.tensor));
                       if (b.wants_gradient())
                         back.add_gradient(b, product_of(back, gradient, a.tensor));
                     });
}

Value scale(Tape& tape, const Value& input, float factor, float shift) {
  require_real("scale", tape, input);
  const auto scaled = [factor](Tape& on, const Tensor& values, float offset = 0) {
    Tensor result = take_like(on, values);
    on.stream().run(ops::Convert{values, result, factor, offset});
    return result;
  };
  return record_unary(tape, scaled(tape, input.tensor, shift), input, scaled);
}

Value reshape(Tape& tape, const Value& input, std::vector<std::int64_t> extents) {
  const Shape shape = input.tensor.shape;
  double known = 1;  // a product of extents that do not fit may pass 64 bits
  bool is_valid = input.tensor && std::ssize(extents) <= Shape::max_rank;
  for (const std::int64_t extent : extents) {
    if (extent > 0) known *= static_cast<double>(extent);
    is_valid = is_valid && (extent > 0 || extent == -1);
  }
  const auto elements = static_cast<double>(shape.elements());
  const auto open = std::ranges::count(extents, -1);
  if (!is_valid || open > 1 || (open == 1 ? std::fmod(elements, known) != 0 : known != elements)) {
    throw Error(
        fmt::format("reshape: {} does not fit [{}]; give up to {} extents, of which one may be -1",
                    to_string(input.tensor), fmt::join(extents, ", "), +Shape::max_rank));
  }
  std::ranges::replace(extents, -1, static_cast<std::int64_t>(elements / known));
  return record_unary(
      tape, input.tensor.alias(input.tensor.reshaped(Shape(extents))), input,
      [shape](Tape&, const Tensor& gradient) { return gradient.alias(gradient.reshaped(shape)); });
}

Value concatenate(Tape& tape, const std::vector<Value>& inputs, int axis) {
  if (inputs.empty()) throw Error("concatenate: got no inputs");
  for (const Value& input : inputs) require_real("concatenate", tape, input);
  const Shape& first = inputs[0].tensor.shape;
  const int along = axis_within("concatenate", inputs[0].tensor, axis);
  std::int64_t extent = 0;
  for (const Value& input : inputs) {
    const Shape& shape = input.tensor.shape;
    if (shape.rank() != first.rank() || shape.with(along, 1) != first.with(along, 1)) {
      throw Error(fmt::format("concatenate: {} and {} may differ only in axis {}", to_string(first),
                              to_string(shape), axis));
    }
    extent += shape[along];
  }

  struct Part {
    int entry;
    Shape shape;
    std::int64_t column, count;
  };
  std::vector<Part> parts;
  const Tensor output = tape.take(first.with(along, extent), tape.real());
  std::int64_t column = 0;
  for (const Value& input : inputs) {
    const TensorView rows = from_axis(input.tensor, along);
    const std::int64_t count = rows.shape[1];
    tape.stream().run(ops::CopyColumns{rows, from_axis(output, along), 0, column, count});
    if (input.wants_gradient()) parts.push_back({input.entry, input.tensor.shape, column, count});
    column += count;
  }
  const auto backward = [parts, along](Tape& back, const Tensor& gradient) {
    for (const Part& part : parts) {
      const Tensor own = back.take(part.shape, gradient.type);
      back.stream().run(ops::CopyColumns{from_axis(gradient, along), from_axis(own, along),
                                         part.column, 0, part.count});
      back.add_gradient({.entry = part.entry}, own);
    }
  };
  return tape.record(output, {std::ranges::max(inputs, {}, &Value::entry)}, {}, backward);
}

Value mean(Tape& tape, const Value& input, int axis) {
  require_real("mean", tape, input);
  const Shape shape = input.tensor.shape;
  const int along = axis_within("mean", input.tensor, axis);
  std::vector<std::int64_t> rest(shape.extents().begin(), shape.extents().end());
  rest.erase(rest.begin() + along);
  const Shape around = around_axes(shape, along, along + 1);
  const float share = 1 / static_cast<float>(shape[along]);
  return record_unary(tape, summed_along(tape, input.tensor, around, Shape(rest), share), input,
                      [=](Tape& back, const Tensor& gradient) {
                        return repeated_along(back, gradient, around, shape, share);
                      });
}

Value sigmoid(Tape& tape, const Value& input) {
  return activate("sigmoid", tape, input, ops::SmoothActivation::sigmoid);
}

Value tanh(Tape& tape, const Value& input) {
  return activate("tanh", tape, input, ops::SmoothActivation::tanh);
}

Value softmax(Tape& tape, const Value& input) {
  require_real("softmax", tape, input);
  const Tensor output = take_like(tape, input.tensor);
  tape.stream().run(ops::Softmax{as_matrix(input.tensor), as_matrix(output)});
  return record_unary(tape, output, input, [output](Tape& back, const Tensor& gradient) {
    Tensor result = take_like(back, gradient);
    back.stream().run(
        ops::SoftmaxGradient{as_matrix(output), as_matrix(gradient), as_matrix(result)});
    return result;
  });
}

}  // namespace millrace
