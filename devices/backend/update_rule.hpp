#pragma once

#include <cmath>
#include <limits>

#include <millrace/devices/ops.hpp>
#include <millrace/devices/update_ops.hpp>

namespace millrace::backend {

/// The body of `ops::PlanUpdate` on every back end. `norm` is the root of the summed squares of
/// the reduced gradients, or 0. They are the same on all replicas, so all decide alike.
constexpr void plan_update(ops::UpdateState& state, const ops::UpdateRule& rule,
                           const float* totals, double norm) {
  constexpr float largest_scale = 0x1p24F;
  constexpr double clip_epsilon = 1e-6;  // as in PyTorch's clip_grad_norm_

  state.learning_rate = rule.learning_rate;
  state.loss_sum = totals[ops::AccumulateMetrics::loss_sum];
  state.count = totals[ops::AccumulateMetrics::count];
  state.correct = totals[ops::AccumulateMetrics::correct];

  const bool finite = norm <= std::numeric_limits<double>::max();
  const bool empty = state.count <= 0;
  double scale =
      empty ? 0 : rule.nominal_count / (static_cast<double>(state.count) * state.loss_scale);
  norm *= scale;
  if (rule.clip_norm > 0 && norm + clip_epsilon > rule.clip_norm) {
    scale *= rule.clip_norm / (norm + clip_epsilon);
  }
  state.gradient_norm = static_cast<float>(norm);
  state.gradient_scale = static_cast<float>(scale);
  state.skip = !finite || empty ? 1 : 0;

  const bool dynamic = rule.scale_growth_interval > 0;
  if (!finite) {
    ++state.overflows_in_a_row;
    state.steps_at_scale = 0;
    if (dynamic && state.loss_scale > 1) state.loss_scale /= 2;
  } else if (!empty) {
    ++state.updates;
    state.beta1_power *= rule.beta1;
    state.beta2_power *= rule.beta2;
    state.overflows_in_a_row = 0;
    if (dynamic && ++state.steps_at_scale >= rule.scale_growth_interval) {
      state.steps_at_scale = 0;
      if (state.loss_scale < largest_scale) state.loss_scale *= 2;
    }
  }
}

/// What Muon multiplies a matrix's orthogonalised direction by, besides the state's rate.
inline float muon_rate_scale(const ops::MuonUpdate& op, const ops::MatrixPlace& matrix) {
  if (!op.scales_tall || !matrix.is_tall()) return op.target.rate_scale;
  return op.target.rate_scale *
         std::sqrt(static_cast<float>(matrix.rows) / static_cast<float>(matrix.columns));
}

}  // namespace millrace::backend
