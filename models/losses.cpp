#include <algorithm>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/devices/sequence_ops.hpp>
#include <millrace/models/detail/layer_parts.hpp>
#include <millrace/models/loss_functions.hpp>
#include <millrace/models/losses.hpp>

namespace millrace {
namespace {

// A recorded pass has its factor on the device, and its warm-up may not. Both take the same
// memory.
Tensor loss_factor(Tape& tape, const ops::LossGradient& gradient) {
  Stream& stream = tape.stream();
  Tensor factor = tape.take({1}, DType::f32);
  if (gradient.loss_scale) {
    stream.run(ops::Convert{gradient.loss_scale, factor, gradient.scale});
  } else {
    stream.run(ops::Zero{factor});
    stream.run(ops::Convert{factor, factor, 0, gradient.scale});
  }
  return factor;
}

void apply_loss_factors(Tape& tape, const TensorView& plain, const ops::LossGradient& gradient) {
  tape.stream().run(
      ops::Binary{plain, loss_factor(tape, gradient), plain, ops::BinaryFunction::multiply});
  tape.stream().run(ops::Convert{plain, gradient.output});
}

/// For the losses of one output.
void refuse_other_heads(const LossTensors& tensors) {
  for (std::size_t i = 1; i < tensors.named_outputs.size(); ++i) {
    const std::string name = tensors.named_outputs.name(i);
    if (!tensors.named_targets.contains(name)) continue;
    throw Error(fmt::format(
        "this loss takes only the first output, so '{}' would not learn; use a ComposedLoss",
        name));
  }
}

/// f32 [rows], from what a `ComposedLoss` computed of the outputs `first`.
Value loss_of_rows(Tape& tape, const Value& losses, const Shape& first, std::int64_t samples) {
  const Shape& shape = losses.tensor.shape;
  const auto row_axes = first.extents().first(first.rank() - 1);
  const std::int64_t rows = Shape(row_axes).elements();
  const bool is_by_row = std::ranges::mismatch(row_axes, shape.extents()).in1 == row_axes.end() ||
                         shape == Shape{rows};
  if (!losses.tensor || losses.tensor.type != DType::f32 || shape.rank() == 0 ||
      (!is_by_row && (shape[0] != samples || rows % samples != 0))) {
    throw Error(fmt::format(
        "the loss returned {} for {} samples; return f32 [samples, ...], since the run takes the "
        "mean over all devices' samples",
        to_string(losses.tensor), samples));
  }
  const std::int64_t groups = is_by_row ? rows : samples;
  Value means = reshape(tape, losses, {groups, -1});
  if (shape.elements() > groups) means = mean(tape, means, 1, true);
  if (rows > groups) means = broadcast_to(tape, means, {groups, rows / groups});
  return reshape(tape, means, {rows});
}

/// Predicts the classes. Returns f32 [rows], which of several classes is 0 exactly where the row's
/// is negative.
Tensor predict_classes(Tape& tape, const LossTensors& tensors) {
  const Shape& rows = tensors.losses.shape;
  Tensor classes(tensors.targets, nullptr);
  if (classes.type != DType::i32) {
    classes = tape.take(rows, DType::i32);
    tape.stream().run(ops::Zero{classes});
  }
  // Smoothed all the way, a row's loss is at least the logarithm of the number of classes.
  Tensor counted = tape.take(rows, DType::f32);
  tape.stream().run(ops::CrossEntropy{tensors.outputs,
                                      classes.reshaped(rows),
                                      counted,
                                      tensors.predictions,
                                      {},
                                      1,
                                      tensors.vocabulary});
  return counted;
}

/// The same values. A row that is not `counted` passes back 0, also where a loss's slope there is
/// infinite.
Value with_rows_ignored(Tape& tape, const Value& logits, const Tensor& counted) {
  return detail::record_unary(
      tape, logits.tensor, logits, [counted](Tape& back, const Tensor& gradient) {
        Tensor result = detail::take_like(back, gradient);
        back.stream().run(ops::Binary{counted.reshaped(gradient.shape.with(-1, 1)), gradient,
                                      result, ops::BinaryFunction::right_if});
        return result;
      });
}

}  // namespace

void ComposedLoss::operator()(Tape& tape, const LossTensors& tensors) const {
  Stream& stream = tape.stream();
  const Value& first = tensors.named_outputs;
  tape.withdraw_gradient(first);  // backward gives it one instead
  const auto widen = [&](const Value& value) {
    const DType type = value.tensor.type;
    return type == DType::bf16 || type == DType::f16 ? cast(tape, value, DType::f32) : value;
  };
  if (tensors.predictions && tensors.outputs.shape[1] == 1) {
    throw Error("a loss of classes needs two logits or more; with one, its task is Task::labels");
  }
  const Tensor counted = tensors.predictions ? predict_classes(tape, tensors) : Tensor{};
  NamedValues outputs = tensors.named_outputs.map<Value>(widen);
  if (counted && tensors.targets.type == DType::i32) {
    outputs.at(0) = with_rows_ignored(tape, outputs, counted);
  }
  if (tensors.vocabulary > 0) outputs.at(0) = slice(tape, outputs, -1, 0, tensors.vocabulary);
  const Value losses =
      loss_of_rows(tape, compute(tape, outputs, tensors.named_targets.map<Value>(widen)),
                   first.tensor.shape, tensors.targets.shape[0]);
  stream.run(ops::Convert{losses.tensor, tensors.losses});
  if (!tensors.gradient.output) return;

  Tensor factors =
      broadcast_to(tape, {loss_factor(tape, tensors.gradient)}, losses.tensor.shape).tensor;
  if (counted) stream.run(ops::ReluGradient{counted, factors, factors});
  if (tensors.row_weights) {
    stream.run(ops::Binary{factors, tensors.row_weights, factors, ops::BinaryFunction::multiply});
  }
  tape.add_gradient(losses, std::move(factors));
}

void BinaryCrossEntropy::operator()(Tape& tape, const LossTensors& tensors) const {
  refuse_other_heads(tensors);
  const auto compute = [this](Tape& on, const Value& logits, const Value& targets) {
    return binary_cross_entropy(on, logits, targets, pos_weight(on));
  };
  ComposedLoss{compute}(tape, tensors);
}

void CrossEntropy::operator()(Tape& tape, const LossTensors& tensors) const {
  refuse_other_heads(tensors);
  if (tensors.targets.type != DType::i32) {
    const auto compute = [this](Tape& on, const Value& logits, const Value& targets) {
      return cross_entropy(on, logits, targets, label_smoothing);
    };
    return ComposedLoss{compute}(tape, tensors);
  }
  tape.stream().run(
      ops::CrossEntropy{tensors.outputs, tensors.targets.reshaped(tensors.losses.shape),
                        tensors.losses, tensors.predictions, tensors.gradient,
                        tensors.gradient.output ? label_smoothing : 0, tensors.vocabulary});
}

WeightedCrossEntropy::WeightedCrossEntropy(const Devices& devices,
                                           const std::vector<float>& class_weights,
                                           float label_smoothing)
    : weights_(devices, class_weights), label_smoothing_(label_smoothing) {}

void WeightedCrossEntropy::operator()(Tape& tape, const LossTensors& tensors) const {
  if (tensors.targets.type != DType::i32) {
    throw Error("WeightedCrossEntropy: needs i32 classes, but got " + to_string(tensors.targets));
  }
  if (!tensors.gradient.output) return CrossEntropy{}(tape, tensors);
  refuse_other_heads(tensors);
  Stream& stream = tape.stream();
  const std::int64_t rows = tensors.outputs.shape[0];
  const std::int64_t classes = tensors.outputs.shape[1];
  const Tensor gradient = tape.take({rows, classes}, DType::f32);
  stream.run(ops::Convert{tensors.outputs, gradient});
  stream.run(ops::CrossEntropy{gradient,
                               tensors.targets.reshaped({rows}),
                               tensors.losses,
                               tensors.predictions,
                               {gradient},
                               label_smoothing_});

  const Tensor of_classes = weights_(tape).tensor;
  const Tensor weights = tape.take({rows}, DType::f32);
  stream.run(ops::Embedding{tensors.targets.reshaped({rows, 1}),
                            of_classes.reshaped({of_classes.elements(), 1}),
                            {},
                            weights.reshaped({rows, 1, 1})});
  // Padding has the loss 0, and has just been given NaN for a weight.
  stream.run(ops::ReluGradient{tensors.losses, weights, weights});
  constexpr auto times = ops::BinaryFunction::multiply;
  stream.run(ops::Binary{tensors.losses, weights, tensors.losses, times});
  stream.run(ops::Binary{gradient, weights.reshaped({rows, 1}), gradient, times});
  apply_loss_factors(tape, gradient, tensors.gradient);
}

void MeanSquaredError::operator()(Tape& tape, const LossTensors& tensors) const {
  refuse_other_heads(tensors);
  if (tensors.targets.elements() != tensors.outputs.elements()) {
    throw Error(fmt::format("MeanSquaredError: the outputs {} need an f32 target each, but got {}",
                            to_string(tensors.named_outputs.tensor), to_string(tensors.targets)));
  }
  tape.stream().run(ops::MeanSquaredError{tensors.outputs,
                                          tensors.targets.reshaped(tensors.outputs.shape),
                                          tensors.losses, tensors.gradient});
}

void CustomLoss::operator()(Tape& tape, const LossTensors& tensors) const {
  refuse_other_heads(tensors);
  Stream& stream = tape.stream();
  if (tensors.predictions) predict_classes(tape, tensors);
  const Tensor outputs = tape.take(tensors.outputs.shape, DType::f32);
  const Tensor gradient = tape.take(outputs.shape, DType::f32);
  stream.run(ops::Convert{tensors.outputs, outputs});
  stream.run(ops::Zero{tensors.losses});
  stream.run(ops::Zero{gradient});
  compute(stream, {outputs, tensors.targets, tensors.losses, gradient});
  if (tensors.gradient.output) apply_loss_factors(tape, gradient, tensors.gradient);
}

}  // namespace millrace
