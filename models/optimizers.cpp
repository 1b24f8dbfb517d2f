#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/models/optimizers.hpp>

namespace millrace {
namespace {

using Slots = std::span<const TensorView>;

void check_fraction(const char* name, double value) {
  if (value >= 0 && value < 1) return;
  throw InputError(fmt::format("an optimizer's {} must be in [0, 1), not {}", name, value));
}

// With an epsilon of 0, a weight that never gets a gradient would become 0 / 0.
float checked_epsilon(double epsilon) {
  if (static_cast<float>(epsilon) > 0) return static_cast<float>(epsilon);
  throw InputError(fmt::format("an optimizer's epsilon must be above 0, not {}", epsilon));
}

Optimizer adam_with(const Adam& adam, bool decoupled) {
  check_fraction("beta1", adam.beta1);
  check_fraction("beta2", adam.beta2);
  const auto update = [adam, decoupled, epsilon = checked_epsilon(adam.epsilon)](
                          Stream& stream, const ops::UpdateTarget& target, Slots slots) {
    stream.run(
        ops::AdamUpdate{target, slots[0], slots[1], adam.beta1, adam.beta2, epsilon, decoupled});
  };
  return {decoupled ? "adamw" : "adam",
          adam.lr,
          adam.weight_decay,
          {"exp_avg", "exp_avg_sq"},
          update,
          adam.beta1,
          adam.beta2,
          true,
          true};
}

}  // namespace

Sgd::operator Optimizer() const {
  check_fraction("momentum", momentum);
  if (nesterov && momentum == 0) throw InputError("Nesterov's method needs a momentum");
  Optimizer optimizer{.name = "sgd",
                      .lr = lr,
                      .weight_decay = weight_decay,
                      .is_elementwise = true,
                      .writes_rounded = true};
  if (momentum > 0) optimizer.slots = {"momentum_buffer"};
  optimizer.update = [sgd = *this](Stream& stream, const ops::UpdateTarget& target, Slots slots) {
    stream.run(ops::SgdUpdate{target, slots.empty() ? TensorView{} : slots[0],
                              static_cast<float>(sgd.momentum), sgd.nesterov});
  };
  return optimizer;
}

Adam::operator Optimizer() const {
  return adam_with(*this, false);
}

AdamW::operator Optimizer() const {
  return adam_with({lr, beta1, beta2, epsilon, weight_decay}, true);
}

Rmsprop::operator Optimizer() const {
  check_fraction("decay", decay);
  const auto update = [alpha = decay, floor = checked_epsilon(epsilon)](
                          Stream& stream, const ops::UpdateTarget& target, Slots slots) {
    stream.run(ops::RmspropUpdate{target, slots[0], alpha, floor});
  };
  return {.name = "rmsprop",
          .lr = lr,
          .weight_decay = weight_decay,
          .slots = {"square_avg"},
          .update = update,
          .is_elementwise = true,
          .writes_rounded = true};
}

Muon::operator Optimizer() const {
  check_fraction("momentum", momentum);
  if (iterations < 1 || iterations > 100) {
    throw InputError(fmt::format("Muon takes 1 to 100 iterations, not {}", iterations));
  }
  const auto update = [muon = *this](Stream& stream, const ops::UpdateTarget& target, Slots slots) {
    stream.run(ops::MuonUpdate{target, slots[0], static_cast<float>(muon.momentum), muon.nesterov,
                               muon.iterations, muon.scales_tall, muon.normalizes_weights});
  };
  return {.name = "muon",
          .lr = lr,
          .weight_decay = weight_decay,
          .slots = {"momentum_buffer"},
          .update = update,
          .writes_rounded = true,
          .takes_matrices = true};
}

}  // namespace millrace
