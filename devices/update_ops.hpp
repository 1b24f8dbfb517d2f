#pragma once

// The ops of an optimizer step. What changes from step to step lives in an `UpdateState` in device
// memory, so the host never waits to learn whether a step overflowed.

#include <algorithm>
#include <cstdint>
#include <span>

#include <millrace/devices/tensor.hpp>

namespace millrace::ops {

/// Held in a u8 tensor of this size, aligned to 8 bytes.
struct UpdateState {
  // Carried from step to step.
  double beta1_power = 1;  // Adam's betas to the power of `updates`
  double beta2_power = 1;
  std::int64_t updates = 0;  // steps that were not skipped
  float loss_scale = 1;
  std::int32_t steps_at_scale = 0;
  std::int32_t overflows_in_a_row = 0;

  // The latest step's decision.
  std::int32_t skip = 0;
  float gradient_scale = 1;  // turns summed, scaled gradients into clipped means
  float learning_rate = 0;

  // The latest step's figures, over all replicas.
  float gradient_norm = 0;  // before clipping; 0 if it was not measured
  float loss_sum = 0;
  float count = 0;
  float correct = 0;
};

/// The sum of squares, which is not finite exactly if some value is not.
struct SumSquares {
  TensorView values;  // f32
  TensorView sum;     // f64 [1]
};

struct UpdateRule {
  float learning_rate = 0;
  float nominal_count = 1;  // what the loss op divided the gradients by
  float clip_norm = 0;      // 0 for none
  double beta1 = 0;
  double beta2 = 0;
  std::int32_t scale_growth_interval = 0;  // 0 keeps the loss scale fixed
};

/// Advances the state by one step: corrects for the true count and the loss scale, clips, and skips
/// a step that has no samples or whose gradients are not finite. An overflow halves the loss scale,
/// and `scale_growth_interval` good steps in a row double it.
struct PlanUpdate {
  TensorView state;
  TensorView totals;       // f32 [3], as `AccumulateMetrics` leaves them
  TensorView sum_squares;  // f64 [1], or none
  UpdateRule rule;
};

/// Where a dense matrix lies in a flat tensor.
struct MatrixPlace {
  std::int64_t offset = 0, rows = 0, columns = 0;

  std::int64_t elements() const { return rows * columns; }
  std::int64_t short_side() const { return std::min(rows, columns); }
  bool is_tall() const { return rows > columns; }
};

/// The tensors of one fused update, all with as many elements. Each optimizer follows PyTorch's of
/// the same name, with the gradient times `state.gradient_scale` and the rate `state.learning_rate`
/// times `rate_scale`. It writes nothing if `state.skip` is set.
struct UpdateTarget {
  TensorView state;
  TensorView weights;    // f32
  TensorView gradients;  // f32
  TensorView rounded;    // bf16 or f16: receives the new weights; or none
  float rate_scale = 1;
  float weight_decay = 0;
  /// For an optimizer of matrices, in rising order. The list must last until the op is done.
  std::span<const MatrixPlace> matrices;
};

struct SgdUpdate {
  UpdateTarget target;
  TensorView velocity;  // f32; none if `momentum` is 0
  float momentum = 0;
  bool nesterov = false;
};

/// The betas are doubles because 1 - beta must be taken before rounding to f32.
struct AdamUpdate {
  UpdateTarget target;
  TensorView mean, mean_square;  // f32
  double beta1 = 0.9;
  double beta2 = 0.999;
  float epsilon = 1e-8F;
  bool decoupled_decay = false;  // AdamW
};

struct RmspropUpdate {
  UpdateTarget target;
  TensorView mean_square;  // f32
  double decay = 0.99;
  float epsilon = 1e-8F;
};

/// Muon, on each of the target's `matrices`. X is the direction of SGD with momentum, over its
/// Frobenius norm plus `epsilon`. Each Newton-Schulz iteration replaces it by (a + b A + c A^2) X,
/// where A = X X^T, which draws its singular values towards 1. The weights then decay as AdamW's
/// do, and move by -rate * X. A GPU iterates in the type of `rounded`, if there is one.
struct MuonUpdate {
  static constexpr float a = 3.4445F, b = -4.7750F, c = 2.0315F, epsilon = 1e-7F;

  UpdateTarget target;
  TensorView velocity;  // f32
  float momentum = 0.95F;
  bool nesterov = true;
  int iterations = 5;
  bool scales_tall = true;          // a tall X is multiplied by sqrt(rows / columns)
  bool normalizes_weights = false;  // first their Frobenius norm becomes sqrt(rows), unless it is 0
};

}  // namespace millrace::ops
