#include <cmath>
#include <numeric>
#include <vector>

#include <millrace/devices/backend/update_rule.hpp>
#include <millrace/devices/cpu/denormals.hpp>
#include <millrace/devices/cpu/kernels.hpp>
#include <millrace/devices/cpu/loops.hpp>
#include <millrace/devices/cpu/muon.hpp>

namespace millrace::cpu {
namespace {

const ops::UpdateState& state_of(const ops::UpdateTarget& target) {
  return *target.state.as<ops::UpdateState>();
}

/// Calls `body(step, first)` for each part of the weights, unless the step is skipped.
template <class Body>
void update(Workers& workers, const ops::UpdateTarget& target, const Body& body) {
  const ops::UpdateState& state = state_of(target);
  if (state.skip != 0) return;
  workers.split(target.weights.elements(), 1, [&](std::int64_t first, std::int64_t count) {
    const FlushDenormals flush;
    float* weights = target.weights.as<float>() + first;
    body(loops::Step{.weights = weights,
                     .gradients = target.gradients.as<float>() + first,
                     .count = count,
                     .gradient_scale = state.gradient_scale,
                     .weight_decay = target.weight_decay,
                     .rate = state.learning_rate * target.rate_scale},
         first);
    if (target.rounded) loops::narrow(weights, count, target.rounded, first);
  });
}

loops::Average average(const TensorView& values, std::int64_t first, double decay) {
  return {values.as<float>() + first, static_cast<float>(decay), static_cast<float>(1 - decay)};
}

}  // namespace

void Kernels::run(const ops::SumSquares& op) {
  std::vector<double> parts((op.values.elements() / Workers::part_elements) + 1);
  workers_.split(op.values.elements(), 1, [&](std::int64_t first, std::int64_t count) {
    parts[first / Workers::part_elements] =
        loops::sum_squares(op.values.as<float>() + first, count);
  });
  *op.sum.as<double>() = std::accumulate(parts.begin(), parts.end(), 0.0);
}

void Kernels::run(const ops::PlanUpdate& op) {
  backend::plan_update(*op.state.as<ops::UpdateState>(), op.rule, op.totals.as<float>(),
                       op.sum_squares ? std::sqrt(*op.sum_squares.as<double>()) : 0);
}

void Kernels::run(const ops::SgdUpdate& op) {
  update(workers_, op.target, [&](const loops::Step& step, std::int64_t first) {
    float* velocity = op.velocity ? op.velocity.as<float>() + first : nullptr;
    loops::sgd(step, velocity, op.momentum, op.nesterov);
  });
}

void Kernels::run(const ops::AdamUpdate& op) {
  const ops::UpdateState& state = state_of(op.target);
  update(workers_, op.target, [&](loops::Step step, std::int64_t first) {
    const float shrink = op.decoupled_decay ? 1 - (step.rate * step.weight_decay) : 1;
    if (op.decoupled_decay) step.weight_decay = 0;
    step.rate = static_cast<float>(step.rate / (1 - state.beta1_power));
    loops::adam(step, average(op.mean, first, op.beta1), average(op.mean_square, first, op.beta2),
                static_cast<float>(1 / std::sqrt(1 - state.beta2_power)), op.epsilon, shrink);
  });
}

void Kernels::run(const ops::RmspropUpdate& op) {
  update(workers_, op.target, [&](const loops::Step& step, std::int64_t first) {
    loops::rmsprop(step, average(op.mean_square, first, op.decay), op.epsilon);
  });
}

void Kernels::run(const ops::MuonUpdate& op) {
  update_matrices(op, workers_, scratch_);
}

}  // namespace millrace::cpu
