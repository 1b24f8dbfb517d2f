#pragma once

// The checks of the ops in update_ops.hpp.

#include <cstdint>

#include <millrace/devices/any_op.hpp>
#include <millrace/devices/backend/op_check.hpp>

namespace millrace::backend {

inline void check_state(const OpCheck& check, const TensorView& state) {
  check.is({"state", state}, DType::u8, {sizeof(ops::UpdateState)});
  if (reinterpret_cast<std::uintptr_t>(state.data) % alignof(ops::UpdateState) != 0) {
    check.refuse("state must be aligned to 8 bytes");
  }
}

/// Returns the weights, which the optimizer's own tensors must fit too.
inline Operand check_target(const OpCheck& check, const ops::UpdateTarget& target) {
  const Operand weights{"weights", target.weights};
  check_state(check, target.state);
  check.present(weights);
  check.is(weights, DType::f32, target.weights.shape);
  check.as_many({"gradients", target.gradients}, DType::f32, weights);
  if (target.rounded) {
    const Operand rounded{"rounded", target.rounded};
    const DType type = target.rounded.type;
    if (type != DType::bf16 && type != DType::f16) check.refuse(rounded, "bf16 or f16");
    check.as_many(rounded, type, weights);
  }
  return weights;
}

inline void validate(const OpCheck& check, const ops::SumSquares& op) {
  check.present({"values", op.values});
  check.is({"values", op.values}, DType::f32, op.values.shape);
  check.is({"sum", op.sum}, DType::f64, {1});
}

inline void validate(const OpCheck& check, const ops::PlanUpdate& op) {
  check_state(check, op.state);
  check.is({"totals", op.totals}, DType::f32, {ops::AccumulateMetrics::per_class});
  check.none_or({"sum_squares", op.sum_squares}, DType::f64, {1});
}

inline void validate(const OpCheck& check, const ops::SgdUpdate& op) {
  const Operand weights = check_target(check, op.target);
  if (op.velocity || op.momentum != 0)
    check.as_many({"velocity", op.velocity}, DType::f32, weights);
}

inline void validate(const OpCheck& check, const ops::AdamUpdate& op) {
  const Operand weights = check_target(check, op.target);
  check.as_many({"mean", op.mean}, DType::f32, weights);
  check.as_many({"mean_square", op.mean_square}, DType::f32, weights);
}

inline void validate(const OpCheck& check, const ops::RmspropUpdate& op) {
  check.as_many({"mean_square", op.mean_square}, DType::f32, check_target(check, op.target));
}

inline void validate(const OpCheck& check, const ops::MuonUpdate& op) {
  check.as_many({"velocity", op.velocity}, DType::f32, check_target(check, op.target));
  if (op.iterations < 1) check.refuse("it needs at least one iteration");
  if (op.target.matrices.empty()) check.refuse("the target lists no matrices");
  std::int64_t end = 0;
  for (const ops::MatrixPlace& matrix : op.target.matrices) {
    if (matrix.short_side() < 1 || matrix.offset < end) {
      check.refuse("matrices must be in rising order, and neither be empty nor overlap");
    }
    end = matrix.offset + matrix.elements();
  }
  if (end > op.target.weights.elements()) check.refuse("the last matrix ends after the weights");
}

}  // namespace millrace::backend
