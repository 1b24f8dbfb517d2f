// Muon and groups with optimizers of their own, in whole graphs. See muon_cases.py.

#include <algorithm>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <millrace/stages/run_state.hpp>

#include "devices/support/test_devices.hpp"
#include "fixtures/closeness.hpp"
#include "fixtures/fixture.hpp"
#include "models/language_steps.hpp"
#include "models/tiny_llama.hpp"

namespace millrace::testing {
namespace {

constexpr Tolerance muon_rounding{2e-5, 1e-5};

void check_against_pytorch(const Experiment& experiment, const std::string& name) {
  const Outcome outcome = run(experiment, repeatable_test_devices());
  const Fixture expected = Fixture("muon")[name];
  CHECK_CLOSE(outcome.losses(), expected["losses"].values(), muon_rounding);
  CHECK_CLOSE(digests_of(outcome.last.weights), expected["weights"].values(), muon_rounding);
}

TEST_CASE("ten Muon steps of a Llama follow PyTorch's", "[llama][muon]") {
  const std::string name = GENERATE("tied", "untied");
  Experiment experiment = language_step(llama(tiny_llama(name)));
  Training& training = experiment.training;
  training.optimizer = Muon{.weight_decay = 0.1};
  training.companion = AdamW{.lr = 0.01, .beta2 = 0.95, .epsilon = 1e-3, .weight_decay = 0.2};
  training.groups = {{.patterns = {"*norm.weight"}, .optimizer = Adam{0.03, 0.5, 0.7, 1e-3}}};
  training.schedule = LinearDecay{.constant = 0.5};
  training.clip_norm = name == "tied" ? 0.5 : 0;
  experiment.sampling.epochs = 10;
  check_against_pytorch(experiment, name);
}

TEST_CASE("ten Muon steps with normalised filters and SGD groups follow PyTorch's",
          "[training][muon]") {
  const auto sgd = [](double rate) { return Sgd{rate, 0.85, 0.004 / rate, true}; };
  const auto ends_early = [](double rate, const Progress& at) {
    return LinearDecay{}(rate, {.step = at.step, .total_steps = 4});
  };
  Experiment experiment = recorded_convnet("other_layers");
  experiment.training.optimizer = Muon{.lr = 0.24,
                                       .momentum = 0.6,
                                       .iterations = 3,
                                       .scales_tall = false,
                                       .normalizes_weights = true};
  experiment.training.schedule = LinearDecay{};
  experiment.training.groups = {
      {.patterns = {"first.bias"}, .optimizer = sgd(0.02), .schedule = ends_early},
      {.patterns = {"*.bias", "norm"}, .optimizer = sgd(0.02)},
      {.patterns = {"fc"}, .optimizer = sgd(0.01)}};
  check_against_pytorch(experiment, "airbench");
}

Experiment mixed_optimizers() {
  Experiment experiment = clusters(20, 7, 3);
  experiment.training.optimizer = Muon{};
  experiment.training.companion = AdamW{.lr = 0.01};
  experiment.training.schedule = LinearDecay{.constant = 0.5};
  experiment.training.groups = {{.patterns = {"fc1.bias"},
                                 .optimizer = Adam{.lr = 0.02, .beta1 = 0.5},
                                 .schedule = WarmupCosine{.unit = ScheduleUnit::step}}};
  return experiment;
}

TEST_CASE("the devices take Muon's steps as one CPU replica does", "[training][muon]") {
  Experiment experiment = mixed_optimizers();
  const Outcome expected = run(experiment, open_devices("cpu"));
  experiment.sampling.accumulate = 2;
  const Outcome outcome = run(experiment, test_devices());
  CHECK_CLOSE(outcome.losses(), expected.losses(), muon_rounding);
  CHECK_CLOSE(outcome.weights(), expected.weights(), muon_rounding);

  const auto& slots = outcome.last.optimizer.value().slots;
  CHECK(slots.at("momentum_buffer").size() == 2);
  CHECK(slots.at("exp_avg").size() == 4);
  CHECK(slots.at("exp_avg").contains("fc3.weight"));
}

TEST_CASE("a Muon run that stops and goes on eagerly has the bits of an unbroken one",
          "[training][muon]") {
  Experiment experiment = mixed_optimizers();
  const DType real = experiment.training.real = GENERATE(DType::f32, DType::bf16, DType::f16);
  experiment.training.loss_scaling = {.initial = 0x1p19F, .growth_interval = 2};
  const Outcome unbroken = run(experiment, test_devices());
  CHECK(std::ranges::any_of(unbroken.updates, &UpdateFigures::skipped) == (real == DType::f16));
  CHECK_FALSE(std::ranges::all_of(unbroken.updates, &UpdateFigures::skipped));

  experiment.sampling.max_steps = 5;
  experiment.training.initial = run(experiment, test_devices()).last;
  experiment.sampling.max_steps.reset();
  experiment.sampling.start = RunState::from_notes(experiment.training.initial->notes).position;
  experiment.training.replays = false;
  CHECK_CLOSE(run(experiment, test_devices()).weights(), unbroken.weights());
}

TEST_CASE("Muon's steps allocate nothing and build no plan", "[training][muon]") {
  Experiment experiment = mixed_optimizers();
  experiment.training.real = GENERATE(DType::f32, DType::bf16);
  experiment.sampling.epochs = 1;
  check_steps_are_prepared(experiment, open_test_devices());
}

}  // namespace
}  // namespace millrace::testing
