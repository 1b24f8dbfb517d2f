#pragma once

// The checks of the ops in ops.hpp and gather_op.hpp.

#include <millrace/devices/any_op.hpp>
#include <millrace/devices/backend/op_check.hpp>

namespace millrace::backend {

/// What both losses ask of their results. Returns the number of rows.
inline std::int64_t check_loss(const OpCheck& check, const Operand& first, const TensorView& losses,
                               const ops::LossGradient& gradient) {
  check.real_matrix(first);
  const std::int64_t rows = first.view.shape[0];
  check.is({"losses", losses}, DType::f32, {rows}, &first);
  if (gradient.output) check.like({"gradient.output", gradient.output}, first);
  check.none_or({"gradient.loss_scale", gradient.loss_scale}, DType::f32, {1});
  return rows;
}

inline void validate(const OpCheck& check, const ops::Zero& op) {
  check.present({"output", op.output});
}

inline void validate(const OpCheck& check, const ops::Convert& op) {
  const Operand input{"input", op.input};
  check.present(input);
  if (op.input.type != DType::u8 && op.input.type != DType::i32 && !is_real(op.input.type)) {
    check.refuse(input, "u8, i32, f32, bf16 or f16");
  }
  check.real({"output", op.output});
  check.as_many({"output", op.output}, op.output.type, input);
}

inline void validate(const OpCheck& check, const ops::Add& op) {
  const Operand left{"left", op.left};
  check.real(left);
  check.like({"right", op.right}, left);
  check.like({"output", op.output}, left);
}

inline void validate(const OpCheck& check, const ops::Linear& op) {
  const Operand input{"input", op.input};
  const Operand weight{"weight", op.weight};
  check.real_matrix(input);
  check.real_matrix(weight);
  const DType type = op.input.type;
  const std::int64_t out = op.weight.shape[0];
  check.is(weight, type, {out, op.input.shape[1]}, &input);
  check.none_or({"bias", op.bias}, type, {out}, &weight);
  check.is({"output", op.output}, type, {op.input.shape[0], out}, &input);
}

inline void validate(const OpCheck& check, const ops::LinearInputGradient& op) {
  const Operand gradient{"output_gradient", op.output_gradient};
  const Operand weight{"weight", op.weight};
  check.real_matrix(gradient);
  check.real_matrix(weight);
  const DType type = gradient.view.type;
  const std::int64_t in = op.weight.shape[1];
  check.is(weight, type, {gradient.view.shape[1], in}, &gradient);
  check.is({"input_gradient", op.input_gradient}, type, {gradient.view.shape[0], in}, &gradient);
}

inline void validate(const OpCheck& check, const ops::LinearParameterGradient& op) {
  const Operand gradient{"output_gradient", op.output_gradient};
  const Operand input{"input", op.input};
  check.real_matrix(gradient);
  check.real_matrix(input);
  const std::int64_t out = gradient.view.shape[1];
  const std::int64_t in = op.input.shape[1];
  check.is(input, gradient.view.type, {gradient.view.shape[0], in}, &gradient);
  check.none_or({"weight_gradient", op.weight_gradient}, DType::f32, {out, in}, &gradient);
  check.none_or({"bias_gradient", op.bias_gradient}, DType::f32, {out}, &gradient);
}

void validate(const OpCheck& check, const ops::OneOf<ops::Relu, ops::Unary> auto& op) {
  const Operand input{"input", op.input};
  check.real(input);
  check.like({"output", op.output}, input);
}

inline void validate(const OpCheck& check, const ops::ReluGradient& op) {
  const Operand output{"output", op.output};
  check.real(output);
  check.like({"output_gradient", op.output_gradient}, output);
  check.like({"input_gradient", op.input_gradient}, output);
}

inline void validate(const OpCheck& check, const ops::Dropout& op) {
  const Operand input{"input", op.input};
  check.real(input);
  if (op.input.shape.rank() == 0) check.refuse(input, "a batch of samples");
  check.like({"output", op.output}, input);
  check.is({"keys", op.keys}, DType::i64, {op.input.shape[0]}, &input);
  check.dropout_probability(op.probability);
}

inline void validate(const OpCheck& check, const ops::CrossEntropy& op) {
  const Operand logits{"logits", op.logits};
  const std::int64_t rows = check_loss(check, logits, op.losses, op.gradient);
  check.is({"targets", op.targets}, DType::i32, {rows}, &logits);
  check.is({"predictions", op.predictions}, DType::i32, {rows}, &logits);
  if (op.classes < 0 || op.classes > op.logits.shape[1]) {
    check.refuse("classes must be in [0, " + std::to_string(op.logits.shape[1]) + "], but is " +
                 std::to_string(op.classes));
  }
  const bool in_range = op.smoothing >= 0 && op.smoothing <= 1;
  if (!in_range) {
    check.refuse("smoothing must be in [0, 1], but is " + std::to_string(op.smoothing));
  }
}

inline void validate(const OpCheck& check, const ops::MeanSquaredError& op) {
  const Operand outputs{"outputs", op.outputs};
  check_loss(check, outputs, op.losses, op.gradient);
  check.is({"targets", op.targets}, DType::f32, op.outputs.shape, &outputs);
}

inline void validate(const OpCheck& check, const ops::AccumulateMetrics& op) {
  const Operand losses{"losses", op.losses};
  check.present(losses);
  check.is(losses, DType::f32, {op.losses.elements()});
  if (op.predictions || op.targets) {
    check.is({"predictions", op.predictions}, DType::i32, op.losses.shape, &losses);
    check.is({"targets", op.targets}, DType::i32, op.losses.shape, &losses);
  }
  const Operand totals{"totals", op.totals};
  check.present(totals);
  if ((op.totals.type != DType::f32 && op.totals.type != DType::f64) ||
      op.totals.shape.rank() != 1 || op.totals.elements() % 3 != 0) {
    check.refuse(totals, "f32 or f64, [3] or [3 + 3 * classes]");
  }
}

inline void validate(const OpCheck& check, const ops::Gather& op) {
  const Operand picks{"picks", op.picks};
  check.present(picks);
  const std::int64_t rows = op.picks.elements() / ops::Pick::words;
  check.is(picks, DType::i64, {rows, ops::Pick::words});
  check.as_many({"keys", op.keys}, DType::i64, rows, picks);
  const auto check_samples = [&](Operand all, Operand picked) {
    check.present(all);
    if (all.view.shape.rank() == 0 || all.view.shape[0] != op.all_inputs.shape[0]) {
      check.refuse(all, "one entry for each sample");
    }
    check.as_many(picked, all.view.type, all.view.elements() / all.view.shape[0] * rows, all);
  };
  const Operand images{"all_inputs", op.all_inputs};
  if (images.view.shape.rank() != 4) check.refuse(images, "[samples, height, width, channels]");
  check_samples(images, {"inputs", op.inputs});
  check_samples({"all_targets", op.all_targets}, {"targets", op.targets});
}

inline void validate(const OpCheck& /*check*/, const ops::Custom& /*op*/) {}

}  // namespace millrace::backend
