#include <utility>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/devices/backend/op_check.hpp>
#include <millrace/models/functions/parts.hpp>

namespace millrace {
namespace {

using detail::combined;
using ops::BinaryFunction;

/// Two inputs that fit each other.
struct Operands {
  Operands(const char* name, Tape& tape, Value first, Value second)
      : left(std::move(first)), right(std::move(second)) {
    detail::require_real(name, tape, left);
    detail::require_real(name, tape, right);
    if (right.tensor.shape.rank() == 0) right = cast(tape, right, left.tensor.type);
    if (left.tensor.shape.rank() == 0) left = cast(tape, left, right.tensor.type);
    detail::require_reals(name, tape, left, right);
    if (detail::broadcast_shape(left.tensor.shape, right.tensor.shape)) return;
    throw Error(fmt::format(
        "{}: {} and {} do not broadcast; from the last axis on, extents must be equal or 1", name,
        to_string(left.tensor.shape), to_string(right.tensor.shape)));
  }

  Value left, right;
};

/// One input of a binary function. It does not hold the input's memory.
struct Addressee {
  explicit Addressee(const Value& input) : entry(input.entry), shape(input.tensor.shape) {}

  explicit operator bool() const { return entry >= 0; }

  /// `gradient` has the output's shape.
  void hand(Tape& tape, const Tensor& gradient, float factor = 1) const {
    if (entry < 0) return;
    tape.add_gradient({.entry = entry},
                      detail::reduced_to(tape, gradient, shape, ops::Reduction::sum, factor));
  }

  int entry;
  Shape shape;
};

Value add_or_subtract(Tape& tape, BinaryFunction function, const Operands& operands) {
  const auto& [left, right] = operands;
  const auto backward = [a = Addressee(left), b = Addressee(right), function](
                            Tape& back, const Tensor& gradient) {
    a.hand(back, gradient);
    b.hand(back, gradient, function == BinaryFunction::add ? 1 : -1);
  };
  return tape.record(combined(tape, function, left.tensor, right.tensor), {left, right}, {},
                     backward);
}

Value extreme_of_two(Tape& tape, BinaryFunction function, const Operands& operands) {
  const Tensor output = combined(tape, function, operands.left.tensor, operands.right.tensor);
  const auto backward = [operands, output](Tape& back, const Tensor& gradient) {
    const auto& [left, right] = operands;
    const Tensor is_left = combined(back, BinaryFunction::equal, left.tensor, output);
    const Tensor is_right = combined(back, BinaryFunction::equal, right.tensor, output);
    const Tensor share = combined(back, BinaryFunction::divide, gradient,
                                  combined(back, BinaryFunction::add, is_left, is_right));
    for (const auto& [input, has_won] : {std::pair(left, is_left), std::pair(right, is_right)}) {
      if (!input.wants_gradient()) continue;
      Addressee(input).hand(back, combined(back, BinaryFunction::right_if, has_won, share));
    }
  };
  return tape.record(output, {operands.left, operands.right}, {}, backward);
}

/// `input` where the function lets it pass, and else 0.
Value masked_by(Tape& tape, BinaryFunction function, const Value& condition, const Value& input) {
  const auto [mask, values] = Operands("where", tape, condition, input);
  const auto backward = [mask = mask.tensor, to = Addressee(values), function](
                            Tape& back, const Tensor& gradient) {
    to.hand(back, combined(back, function, mask, gradient));
  };
  return tape.record(combined(tape, function, mask.tensor, values.tensor), {values}, {}, backward);
}

}  // namespace

Value add(Tape& tape, const Value& left, const Value& right) {
  return add_or_subtract(tape, BinaryFunction::add, {"add", tape, left, right});
}

Value subtract(Tape& tape, const Value& left, const Value& right) {
  return add_or_subtract(tape, BinaryFunction::subtract, {"subtract", tape, left, right});
}

Value multiply(Tape& tape, const Value& left, const Value& right) {
  const auto [x, y] = Operands("multiply", tape, left, right);
  const auto backward =
      [a = Addressee(x), b = Addressee(y), for_a = x.wants_gradient() ? y.tensor : Tensor{},
       for_b = y.wants_gradient() ? x.tensor : Tensor{}](Tape& back, const Tensor& gradient) {
        if (a) a.hand(back, combined(back, BinaryFunction::multiply, gradient, for_a));
        if (b) b.hand(back, combined(back, BinaryFunction::multiply, gradient, for_b));
      };
  return tape.record(combined(tape, BinaryFunction::multiply, x.tensor, y.tensor), {x, y}, {},
                     backward);
}

Value divide(Tape& tape, const Value& left, const Value& right) {
  const auto [x, y] = Operands("divide", tape, left, right);
  const Tensor output = combined(tape, BinaryFunction::divide, x.tensor, y.tensor);
  const auto backward = [a = Addressee(x), b = Addressee(y), divisor = y.tensor,
                         for_b = y.wants_gradient() ? output : Tensor{}](Tape& back,
                                                                         const Tensor& gradient) {
    const Tensor divided = combined(back, BinaryFunction::divide, gradient, divisor);
    a.hand(back, divided);
    if (b) b.hand(back, combined(back, BinaryFunction::multiply, divided, for_b), -1);
  };
  return tape.record(output, {x, y}, {}, backward);
}

Value maximum(Tape& tape, const Value& left, const Value& right) {
  return extreme_of_two(tape, BinaryFunction::maximum, {"maximum", tape, left, right});
}

Value minimum(Tape& tape, const Value& left, const Value& right) {
  return extreme_of_two(tape, BinaryFunction::minimum, {"minimum", tape, left, right});
}

Value equal(Tape& tape, const Value& left, const Value& right) {
  const auto [x, y] = Operands("equal", tape, left, right);
  return {combined(tape, BinaryFunction::equal, x.tensor, y.tensor)};
}

Value greater(Tape& tape, const Value& left, const Value& right) {
  const auto [x, y] = Operands("greater", tape, left, right);
  return {combined(tape, BinaryFunction::greater, x.tensor, y.tensor)};
}

Value where(Tape& tape, const Value& condition, const Value& chosen, const Value& other) {
  detail::require_elements("where", condition);
  const auto [x, y] = Operands("where", tape, chosen, other);
  // Between two numbers, a real condition keeps its type.
  const bool are_numbers = x.tensor.shape.rank() + y.tensor.shape.rank() == 0;
  Value mask = detach(tape, condition);
  if (mask.tensor.type != x.tensor.type && !(are_numbers && backend::is_real(mask.tensor.type))) {
    // As 1 or 0, which no type rounds away.
    const Value is_zero = equal(tape, cast(tape, mask, DType::f32), full(tape, {}, 0));
    mask = cast(tape, scale(tape, is_zero, -1, 1), x.tensor.type);
  }
  const Value first = masked_by(tape, BinaryFunction::right_if, mask, x);
  return add(tape, first, masked_by(tape, BinaryFunction::right_unless, mask, y));
}

}  // namespace millrace
