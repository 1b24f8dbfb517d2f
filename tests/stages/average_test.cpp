// The average of the weights: its rule, and whole graphs on the test devices.

#include <algorithm>
#include <cmath>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <millrace/models/batch_norm.hpp>
#include <millrace/models/functions.hpp>
#include <millrace/models/layers.hpp>
#include <millrace/stages/run_state.hpp>

#include "devices/support/test_devices.hpp"
#include "fixtures/closeness.hpp"
#include "stages/rig.hpp"

namespace millrace::testing {
namespace {

std::vector<float> average_of(const Outcome& outcome) {
  return Outcome{.last = {outcome.last.average}}.weights();
}

TEST_CASE("the average follows torchvision's rule on ImageNet", "[average]") {
  const Ema ema{.decay = 0.99998, .batch_size = 1024, .warmup = 5};
  const auto at = [&](std::int64_t step) {
    return ema({step, ((step - 1) / 1252) + 1, std::int64_t{600} * 1252, 600});
  };
  CHECK(at(1) == 1);
  CHECK(at(6240) == 1);  // in the fifth epoch
  CHECK(at(6271) == 0);
  CHECK_CLOSE(std::vector{at(6272)}, std::vector{2e-5 * 1024 * 32 / 600}, {0, 1e-9});
}

TEST_CASE("the average of a short run forgets its start, and is more than a copy", "[average]") {
  const std::int64_t steps = GENERATE(20, 200, 20'000);
  const Ema ema{.decay = GENERATE(0.5, 0.999, 0.99998), .batch_size = 32, .warmup = 10};
  CAPTURE(steps, ema.decay);
  double part_of_first_half = 1;
  for (std::int64_t step = (steps / 2) + 1; step <= steps; ++step) {
    const double weight = ema({step, ((step - 1) * 4 / steps) + 1, steps, 4});
    if (weight > 0.5) FAIL("step " << step << " weighs " << weight);
    part_of_first_half *= 1 - weight;
  }
  CHECK(part_of_first_half < 0.01);
}

/// Six steps of a network with running statistics and a frozen bias.
Experiment averaged() {
  Experiment experiment = clusters(15, 7, 2);
  Training& training = experiment.training;
  training.model = {};
  const Linear first(training.model.parameters, "fc1", 8, 16);
  const BatchNorm norm(training.model.parameters, "bn", 16);
  const Linear head(training.model.parameters, "fc2", 16, 3);
  training.model.forward = [=](Tape& tape, const Value& input) {
    const Value hidden = reshape(tape, first(tape, normalize(tape, input)), {-1, 1, 1, 16});
    return head(tape, flatten(tape, norm(tape, hidden)));
  };
  training.frozen = {"fc1.bias"};
  training.real = supported(GENERATE(DType::f32, DType::bf16));
  training.average = [](const Progress& at) { return at.step % 3 == 0 ? 0 : 0.5 / at.epoch; };
  experiment.sampling.evaluations = {{"val", 1, 9},
                                     {.name = "val_ema", .size = 9, .of_average = true}};
  return experiment;
}

TEST_CASE("the average takes in weights and statistics, is scored, and leaves training alone",
          "[training][average]") {
  Experiment experiment = averaged();
  experiment.sampling.show_weights_every = 1;
  std::vector<float> expected =
      Outcome{.last = {experiment.training.model.parameters.initial_weights(0)}}.weights();
  experiment.extend = [&](const Flow<Step>& steps) {
    steps.sink("follow", [&](const Step& step) {
      if (!step.ticket.shows_weights) return;
      const auto weight = static_cast<float>(
          experiment.training.average({step.ticket.position.steps, step.ticket.epoch}));
      const std::vector<float> weights = Outcome{.last = {step.snapshot->weights}}.weights();
      for (std::size_t i = 0; i < weights.size(); ++i) {
        expected[i] = std::lerp(expected[i], weights[i], weight);
      }
    });
  };
  const Outcome outcome = run(experiment, test_devices());
  CHECK_CLOSE(average_of(outcome), expected, {1e-6, 1e-6});
  CHECK(Outcome{.last = {outcome.last.average}}.weights("fc1.bias") == outcome.weights("fc1.bias"));

  experiment.extend = nullptr;
  experiment.training.average = nullptr;
  experiment.sampling.evaluations.pop_back();
  const Outcome plain = run(experiment, test_devices());
  CHECK(plain.last.average.empty());
  CHECK_CLOSE(plain.weights(), outcome.weights());
  const auto& columns = outcome.markers.back().epoch;
  CHECK(plain.scores.back().metrics.at("loss") == columns.at("val_loss"));

  experiment.training.initial = {outcome.last.average};
  experiment.sampling.epochs = 0;
  CHECK(run(experiment, test_devices()).scores.back().metrics.at("loss") ==
        columns.at("val_ema_loss"));
  CHECK(columns.at("val_ema_loss") != columns.at("val_loss"));
}

TEST_CASE("a resumed average has the same bits", "[training][average]") {
  Experiment experiment = averaged();
  const Outcome unbroken = run(experiment, test_devices());
  check_steps_are_prepared(experiment, test_devices());
  experiment.sampling.max_steps = 4;
  experiment.training.initial = run(experiment, test_devices()).last;
  experiment.sampling.max_steps.reset();
  experiment.sampling.start = RunState::from_notes(experiment.training.initial->notes).position;
  const Outcome resumed = run(experiment, test_devices());
  CHECK_CLOSE(average_of(resumed), average_of(unbroken));
  CHECK(resumed.markers.back().epoch == unbroken.markers.back().epoch);
}

}  // namespace
}  // namespace millrace::testing
