#include <algorithm>
#include <ranges>
#include <string>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/models/detail/layer_parts.hpp>
#include <millrace/models/detail/loss_parts.hpp>
#include <millrace/models/loss_functions.hpp>

namespace millrace {
namespace {

using detail::as_matrix;

Shape without_last_axis(const Shape& shape) {
  return Shape(shape.extents().first(std::max(shape.rank() - 1, 0)));
}

/// They have as many elements. Unless one has folded axes together, they differ only by axes of 1.
bool lie_alike(const Shape& one, const Shape& other) {
  const auto long_axes = std::views::filter([](std::int64_t extent) { return extent > 1; });
  return one.elements() == other.elements() &&
         (one.rank() != other.rank() ||
          std::ranges::equal(one.extents() | long_axes, other.extents() | long_axes));
}

bool are_probabilities_of(const TensorView& targets, const TensorView& logits) {
  const DType type = targets.type;
  return type != DType::i32 && type != DType::i64 && type != DType::f64 &&
         lie_alike(targets.shape, logits.shape);
}

void check_class_targets(const std::string& what, const TensorView& logits,
                         const TensorView& targets) {
  const Shape rows = without_last_axis(logits.shape);
  if (logits && targets && logits.shape.rank() > 0 &&
      (targets.type == DType::i32 ? lie_alike(targets.shape, rows)
                                  : are_probabilities_of(targets, logits))) {
    return;
  }
  throw Error(fmt::format(
      "the model gave {} for {} {}; it must give one row of scores for each i32 class, or one "
      "score for each probability{}",
      to_string(logits), what, to_string(targets),
      targets.type != DType::i32 && lie_alike(targets.shape, rows) ? "; make the classes i32"
                                                                   : ""));
}

Value wide_like(Tape& tape, const Value& values, const Shape& shape) {
  return reshape(tape, cast(tape, values, DType::f32),
                 {shape.extents().begin(), shape.extents().end()});
}

Value hard_cross_entropy(Tape& tape, const Value& logits, const TensorView& targets,
                         float smoothing) {
  const Shape rows{targets.elements()};
  const Tensor losses = tape.take(without_last_axis(logits.tensor.shape), DType::f32);
  const Tensor slopes = logits.wants_gradient() ? detail::take_like(tape, logits.tensor) : Tensor{};
  tape.stream().run(ops::CrossEntropy{as_matrix(logits.tensor),
                                      targets.reshaped(rows),
                                      losses.reshaped(rows),
                                      tape.take(rows, DType::i32),
                                      {as_matrix(slopes)},
                                      smoothing});
  return detail::record_unary(tape, losses, logits, [slopes](Tape& back, const Tensor& gradient) {
    Tensor result = detail::take_like(back, slopes);
    back.stream().run(ops::Binary{slopes, gradient.reshaped(slopes.shape.with(-1, 1)), result,
                                  ops::BinaryFunction::multiply});
    return result;
  });
}

}  // namespace

Tensor detail::classes_of_rows(Tape& tape, const TensorView& logits, const NamedValues& targets) {
  const Tensor& first = targets.tensor;
  const bool is_named = !targets.name(0).empty() && targets.name(0) != "target";
  check_class_targets(is_named ? "the target '" + targets.name(0) + "'" : "the targets", logits,
                      first);
  const Shape matrix = as_matrix(logits).shape;
  if (first.type == DType::i32) return first.alias(first.reshaped({matrix[0]}));
  // The loss op finds each row's largest value, whatever class it is given.
  const Tensor any_class = tape.take({matrix[0]}, DType::i32);
  Tensor likeliest = take_like(tape, any_class);
  tape.stream().run(ops::Zero{any_class});
  tape.stream().run(ops::CrossEntropy{wide_like(tape, targets, matrix).tensor, any_class,
                                      tape.take(any_class.shape, DType::f32), likeliest});
  return likeliest;
}

Value cross_entropy(Tape& tape, const Value& logits, const Value& targets, float label_smoothing) {
  check_class_targets("cross_entropy's targets", logits.tensor, targets.tensor);
  if (!(label_smoothing >= 0 && label_smoothing <= 1)) {
    throw Error(
        fmt::format("cross_entropy: the smoothing must be in [0, 1], but is {}", label_smoothing));
  }
  const float smoothing = tape.is_training() ? label_smoothing : 0;
  const Value wide = cast(tape, logits, DType::f32);
  if (targets.tensor.type == DType::i32) {
    return hard_cross_entropy(tape, wide, targets.tensor, smoothing);
  }
  const auto classes = static_cast<float>(wide.tensor.shape[-1]);
  const Value negated =
      scale(tape, wide_like(tape, targets, wide.tensor.shape), smoothing - 1, -smoothing / classes);
  return sum(tape, multiply(tape, log_softmax(tape, wide), negated), -1);
}

// Neither term is negative, so nothing cancels at large logits.
Value binary_cross_entropy(Tape& tape, const Value& logits, const Value& targets,
                           const Value& pos_weight) {
  if (!logits.tensor || !targets.tensor || !are_probabilities_of(targets.tensor, logits.tensor)) {
    throw Error(
        fmt::format("binary_cross_entropy: the logits {} need a u8 or real target each, but got {}",
                    to_string(logits.tensor), to_string(targets.tensor)));
  }
  const Value wide = cast(tape, logits, DType::f32);
  const Shape& shape = wide.tensor.shape;
  const Value present = wide_like(tape, targets, shape);
  const auto fits = [](std::int64_t own, std::int64_t other) { return own == 1 || own == other; };
  if (const Shape& own = pos_weight.tensor.shape;
      own.rank() > shape.rank() ||
      !std::ranges::equal(own.extents(), shape.extents().last(own.rank()), fits)) {
    throw Error(fmt::format("binary_cross_entropy: pos_weight {} does not fit the logits {}",
                            to_string(pos_weight.tensor), to_string(logits.tensor)));
  }
  const Value weights = pos_weight.tensor ? multiply(tape, present, pos_weight) : present;
  const Value if_present = multiply(tape, weights, softplus(tape, scale(tape, wide, -1)));
  const Value if_absent = multiply(tape, scale(tape, present, -1, 1), softplus(tape, wide));
  return add(tape, if_present, if_absent);
}

}  // namespace millrace
