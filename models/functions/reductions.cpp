#include <algorithm>
#include <utility>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <millrace/base/error.hpp>
#include <millrace/models/functions/parts.hpp>

namespace millrace {
namespace {

/// The shapes of a reduction.
struct Reduced {
  Reduced(const char* name, const Tape& tape, const Value& input, const AxisList& list, bool keep)
      : whole(input.tensor.shape), narrow(whole) {
    detail::require_real(name, tape, input);
    std::vector<int> axes = list.axes;
    for (int& axis : axes) axis = detail::axis_within(name, input.tensor, axis);
    std::vector<std::int64_t> rest;
    for (int axis = 0; axis < whole.rank(); ++axis) {
      if (std::ranges::count(axes, axis) == 0) {
        rest.push_back(whole[axis]);
      } else {
        narrow = narrow.with(axis, 1);
      }
    }
    if (axes.empty() || std::ssize(rest) + std::ssize(axes) != whole.rank()) {
      throw Error(fmt::format("{}: needs one or more different axes of {}, but got [{}]", name,
                              to_string(input.tensor), fmt::join(list.axes, ", ")));
    }
    result = keep ? narrow : Shape(rest);
  }

  Shape whole;
  Shape narrow;  // with the extent 1 in those axes
  Shape result;
};

Value scaled_sum(Tape& tape, const Value& input, const Reduced& shapes, float factor) {
  const Tensor sums =
      detail::reduced_to(tape, input.tensor, shapes.narrow, ops::Reduction::sum, factor);
  return detail::record_unary(
      tape, detail::as_shape(sums, shapes.result), input, [=](Tape& back, const Tensor& gradient) {
        const Tensor each = factor == 1 ? gradient : detail::scaled_by(back, gradient, factor);
        return detail::repeated_to(back, detail::as_shape(each, shapes.narrow), shapes.whole);
      });
}

Value extreme_over(Tape& tape, const Value& input, const Reduced& shapes,
                   ops::Reduction reduction) {
  const Tensor best = detail::reduced_to(tape, input.tensor, shapes.narrow, reduction);
  const auto derive = [values = input.tensor, best](Tape& back, const Tensor& gradient) {
    const Tensor has_won = detail::combined(back, ops::BinaryFunction::equal, values, best);
    const Tensor share =
        detail::combined(back, ops::BinaryFunction::divide, detail::as_shape(gradient, best.shape),
                         detail::reduced_to(back, has_won, best.shape));
    return detail::combined(back, ops::BinaryFunction::multiply, has_won, share);
  };
  return detail::record_unary(tape, detail::as_shape(best, shapes.result), input, derive);
}

}  // namespace

Value sum(Tape& tape, const Value& input, const AxisList& axes, bool keep) {
  return scaled_sum(tape, input, {"sum", tape, input, axes, keep}, 1);
}

Value mean(Tape& tape, const Value& input, const AxisList& axes, bool keep) {
  const Reduced shapes("mean", tape, input, axes, keep);
  const std::int64_t terms = shapes.whole.elements() / shapes.narrow.elements();
  return scaled_sum(tape, input, shapes, 1 / static_cast<float>(terms));
}

Value amax(Tape& tape, const Value& input, const AxisList& axes, bool keep) {
  return extreme_over(tape, input, {"amax", tape, input, axes, keep}, ops::Reduction::maximum);
}

Value amin(Tape& tape, const Value& input, const AxisList& axes, bool keep) {
  return extreme_over(tape, input, {"amin", tape, input, axes, keep}, ops::Reduction::minimum);
}

Value softmax(Tape& tape, const Value& input) {
  using detail::as_matrix;
  detail::require_real("softmax", tape, input);
  detail::axis_within("softmax", input.tensor, -1);
  const Tensor output = detail::take_like(tape, input.tensor);
  tape.stream().run(ops::Softmax{as_matrix(input.tensor), as_matrix(output)});
  return detail::record_unary(tape, output, input, [output](Tape& back, const Tensor& gradient) {
    Tensor result = detail::take_like(back, gradient);
    back.stream().run(
        ops::SoftmaxGradient{as_matrix(output), as_matrix(gradient), as_matrix(result)});
    return result;
  });
}

Value log_softmax(Tape& tape, const Value& input) {
  detail::require_real("log_softmax", tape, input);
  detail::axis_within("log_softmax", input.tensor, -1);
  const Value wide = cast(tape, input, DType::f32);
  const Value shifted = subtract(tape, wide, amax(tape, detach(tape, wide), -1, true));
  const Value log_sums = log(tape, sum(tape, exp(tape, shifted), -1, true));
  return cast(tape, subtract(tape, shifted, log_sums), input.tensor.type);
}

}  // namespace millrace
