#include <utility>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/models/functions/parts.hpp>

namespace millrace {
namespace {

using detail::combined;
using ops::BinaryFunction;

Tensor checked_binary(const char* name, Tape& tape, BinaryFunction function, const Value& left,
                      const Value& right) {
  detail::require_reals(name, tape, left, right);
  if (!detail::broadcast_shape(left.tensor.shape, right.tensor.shape)) {
    throw Error(fmt::format(
        "{}: {} and {} do not broadcast; from the last axis on, extents must be equal or 1", name,
        to_string(left.tensor.shape), to_string(right.tensor.shape)));
  }
  return combined(tape, function, left.tensor, right.tensor);
}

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

Value add_or_subtract(const char* name, Tape& tape, BinaryFunction function, const Value& left,
                      const Value& right) {
  const auto backward = [a = Addressee(left), b = Addressee(right), function](
                            Tape& back, const Tensor& gradient) {
    a.hand(back, gradient);
    b.hand(back, gradient, function == BinaryFunction::add ? 1 : -1);
  };
  return tape.record(checked_binary(name, tape, function, left, right), {left, right}, {},
                     backward);
}

Value extreme_of_two(const char* name, Tape& tape, BinaryFunction function, const Value& left,
                     const Value& right) {
  const Tensor output = checked_binary(name, tape, function, left, right);
  const auto backward = [left, right, output](Tape& back, const Tensor& gradient) {
    const Tensor is_left = combined(back, BinaryFunction::equal, left.tensor, output);
    const Tensor is_right = combined(back, BinaryFunction::equal, right.tensor, output);
    const Tensor share = combined(back, BinaryFunction::divide, gradient,
                                  combined(back, BinaryFunction::add, is_left, is_right));
    for (const auto& [input, has_won] : {std::pair(left, is_left), std::pair(right, is_right)}) {
      if (!input.wants_gradient()) continue;
      Addressee(input).hand(back, combined(back, BinaryFunction::right_if, has_won, share));
    }
  };
  return tape.record(output, {left, right}, {}, backward);
}

/// `input` where the function lets it pass, and else 0.
Value masked_by(Tape& tape, BinaryFunction function, const Value& condition, const Value& input) {
  const auto backward = [mask = condition.tensor, to = Addressee(input), function](
                            Tape& back, const Tensor& gradient) {
    to.hand(back, combined(back, function, mask, gradient));
  };
  return tape.record(checked_binary("where", tape, function, condition, input), {input}, {},
                     backward);
}

}  // namespace

Value add(Tape& tape, const Value& left, const Value& right) {
  return add_or_subtract("add", tape, BinaryFunction::add, left, right);
}

Value subtract(Tape& tape, const Value& left, const Value& right) {
  return add_or_subtract("subtract", tape, BinaryFunction::subtract, left, right);
}

Value multiply(Tape& tape, const Value& left, const Value& right) {
  const auto backward = [a = Addressee(left), b = Addressee(right),
                         for_a = left.wants_gradient() ? right.tensor : Tensor{},
                         for_b = right.wants_gradient() ? left.tensor : Tensor{}](
                            Tape& back, const Tensor& gradient) {
    if (a) a.hand(back, combined(back, BinaryFunction::multiply, gradient, for_a));
    if (b) b.hand(back, combined(back, BinaryFunction::multiply, gradient, for_b));
  };
  return tape.record(checked_binary("multiply", tape, BinaryFunction::multiply, left, right),
                     {left, right}, {}, backward);
}

Value divide(Tape& tape, const Value& left, const Value& right) {
  const Tensor output = checked_binary("divide", tape, BinaryFunction::divide, left, right);
  const auto backward = [a = Addressee(left), b = Addressee(right), divisor = right.tensor,
                         for_b = right.wants_gradient() ? output : Tensor{}](
                            Tape& back, const Tensor& gradient) {
    const Tensor divided = combined(back, BinaryFunction::divide, gradient, divisor);
    a.hand(back, divided);
    if (b) b.hand(back, combined(back, BinaryFunction::multiply, divided, for_b), -1);
  };
  return tape.record(output, {left, right}, {}, backward);
}

Value maximum(Tape& tape, const Value& left, const Value& right) {
  return extreme_of_two("maximum", tape, BinaryFunction::maximum, left, right);
}

Value minimum(Tape& tape, const Value& left, const Value& right) {
  return extreme_of_two("minimum", tape, BinaryFunction::minimum, left, right);
}

Value equal(Tape& tape, const Value& left, const Value& right) {
  return {checked_binary("equal", tape, BinaryFunction::equal, left, right)};
}

Value greater(Tape& tape, const Value& left, const Value& right) {
  return {checked_binary("greater", tape, BinaryFunction::greater, left, right)};
}

Value where(Tape& tape, const Value& condition, const Value& chosen, const Value& other) {
  const Value first = masked_by(tape, BinaryFunction::right_if, condition, chosen);
  const Value second = masked_by(tape, BinaryFunction::right_unless, condition, other);
  return add_or_subtract("where", tape, BinaryFunction::add, first, second);
}

}  // namespace millrace
