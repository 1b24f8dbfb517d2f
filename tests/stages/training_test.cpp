// Whole graphs on the test devices, against PyTorch and against one CPU replica.

#include <cmath>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/models/linear_probe.hpp>
#include <millrace/models/mlp.hpp>
#include <millrace/stages/run_state.hpp>

#include "devices/support/test_devices.hpp"
#include "fixtures/closeness.hpp"
#include "models/fixture_model.hpp"
#include "stages/rig.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr Tolerance summation_order{2e-6, 1e-5};

Optimizer optimizer_of(const Fixture& settings) {
  const std::string kind = settings["kind"].text();
  const double lr = settings["lr"].number();
  const double decay = settings.number_or("weight_decay", 0);
  if (kind == "sgd") {
    return Sgd{lr, settings.number_or("momentum", 0), decay,
               settings.number_or("nesterov", 0) != 0};
  }
  const double epsilon = settings["eps"].number();
  if (kind == "rmsprop") return Rmsprop{lr, settings["alpha"].number(), epsilon, decay};
  const std::vector<double> betas = settings["betas"].values();
  if (kind == "adam") return Adam{lr, betas[0], betas[1], epsilon, decay};
  return AdamW{lr, betas[0], betas[1], epsilon, decay};
}

// Each epoch is one step, on that epoch's batch of the fixture.
Experiment experiment_of(const Fixture& recorded) {
  Experiment experiment{
      .training = fixture_training(), .size = 12, .sampling = {.batch_size = 12, .epochs = 10}};
  Training& training = experiment.training;
  training.optimizer = optimizer_of(recorded["optimizer"]);
  training.loss = CrossEntropy{static_cast<float>(recorded["smoothing"].number())};
  if (recorded["loss"].text() == "mse") {
    training.loss = MeanSquaredError{};
    experiment.target_type = DType::f32;
  }
  training.clip_norm = recorded["clip_norm"].number();
  training.groups = {
      {{"*.bias"}, recorded["bias_rate_scale"].number(), recorded["bias_weight_decay"].number()}};
  for (const Fixture& name : recorded["frozen"].items()) training.frozen.push_back(name.text());

  experiment.example = [targets = recorded["targets"].text()](const Ticket& ticket,
                                                              std::int64_t index) {
    const Fixture batch = Fixture("training")["batches"].items().at(ticket.epoch - 1);
    const auto row = [&](const auto& all) {
      const std::int64_t width = std::ssize(all) / 12;
      return std::vector(all.begin() + (index * width), all.begin() + ((index + 1) * width));
    };
    return Example{row(batch["inputs"].values_as<float>()), row(batch[targets].values())};
  };
  return experiment;
}

TEST_CASE("ten steps follow PyTorch's losses and weights", "[training]") {
  bool is_cut_up = false;
  for (const Fixture& recorded : Fixture("training")["cases"].items()) {
    Experiment experiment = experiment_of(recorded);
    // Every other case, padding among them, has uneven micro-batches and a bucket a parameter.
    is_cut_up = !is_cut_up || recorded["name"].text() == "padding";
    if (is_cut_up) {
      experiment.sampling.accumulate = 5;
      experiment.training.bucket_bytes = 1;
    }
    CAPTURE(recorded["name"].text(), is_cut_up);
    const Outcome outcome = run(experiment, test_devices());
    CHECK_CLOSE(outcome.losses(), recorded["losses"].values(), summation_order);
    for (const std::string& name : recorded["final_weights"].keys()) {
      CAPTURE(name);
      CHECK_CLOSE(outcome.weights(name), recorded["final_weights"][name].values(), summation_order);
    }
  }
}

TEST_CASE("the devices train, score and predict as one CPU replica does", "[training]") {
  // Batches of 7 divide among no replica count, and the last batch has a single sample.
  Experiment experiment = clusters(36, 7, 3);
  experiment.training.schedule = WarmupCosine{.warmup = 4, .unit = ScheduleUnit::step};
  experiment.sampling.evaluations = {{"val", 1, 29}, {"outputs", 2, 8, true}};
  const Outcome expected = run(experiment, open_devices("cpu"));
  const Outcome outcome = run(experiment, test_devices());

  CHECK_CLOSE(outcome.losses(), expected.losses(), summation_order);
  CHECK_CLOSE(outcome.weights(), expected.weights(), summation_order);
  CHECK(outcome.outputs.size() == 3 * 8 * 3);
  CHECK_CLOSE(outcome.outputs, expected.outputs, summation_order);
  CHECK(outcome.updates.at(4).learning_rate == 0.05);
  CHECK(outcome.scores.at(2).samples == 29);
  for (const auto& [name, value] : expected.markers.back().epoch) {
    CAPTURE(name);
    CHECK_CLOSE(std::vector{outcome.markers.back().epoch.at(name)}, std::vector{value},
                summation_order);
  }
}

TEST_CASE("class weights count a sample as that many copies of it", "[training]") {
  // One step on the classes 0, 1, 2 and a padded row; and one on 0, 1, 1, 1 without weights.
  const auto one_step = [](const std::vector<double>& labels) {
    Experiment experiment = clusters(4, 4, 1);
    experiment.training.model = mlp({.widths = {8, 3}});
    experiment.training.optimizer = Sgd{.lr = 0.5};
    experiment.training.loss = CrossEntropy{0.1F};
    experiment.example = [labels](const Ticket&, std::int64_t index) {
      std::vector<float> input(8, 0.25F);
      input.at(static_cast<std::size_t>(labels.at(index) + 1)) = 1;
      return Example{input, {labels.at(index)}};
    };
    return experiment;
  };
  const Outcome expected = run(one_step({0, 1, 1, 1}), open_devices("cpu"));
  const Devices& devices = test_devices();
  Experiment weighted = one_step({0, 1, 2, -1});
  weighted.training.loss = WeightedCrossEntropy(devices, {0.75F, 2.25F, 0}, 0.1F);
  const Outcome outcome = run(weighted, devices);
  CHECK_CLOSE(outcome.losses(), expected.losses(), summation_order);
  CHECK_CLOSE(outcome.weights(), expected.weights(), summation_order);
}

TEST_CASE("a linear probe is the optimum of its loss, at any scale of the features", "[training]") {
  // Two points, each with three labels of one class and one of the other.
  const float scale = GENERATE(1.0F, 1000.0F);
  std::vector<float> features;
  for (int i = 0; i < 8; ++i) features.insert(features.end(), {scale * (i < 4 ? 4.0F : 6.0F), 3});
  const std::vector<std::int32_t> labels{0, 0, 0, 1, 1, 1, 1, 0};
  const LinearProbe probe = fit_linear_probe(*test_devices()[0], features, labels, 2);
  const float* weight = probe.weight.as<float>();
  const float* bias = probe.bias.as<float>();
  const double margin = ((weight[2] - weight[0]) * 6 * scale) + bias[1] - bias[0];
  // The root of 8 (sigmoid(m) - 3/4) + 0.025 m; without the penalty it would be log 3.
  CHECK_CLOSE(std::vector{margin}, std::vector{1.0807}, {1e-3});
}

TEST_CASE("a run that stops and goes on has the same bits as an unbroken one", "[training]") {
  Experiment experiment = clusters(20, 6, 3);
  experiment.training.optimizer = Adam{.lr = 0.01};
  experiment.training.real = GENERATE(DType::f32, DType::f16);
  experiment.training.loss_scaling = {.initial = 256, .growth_interval = 3};
  const Outcome unbroken = run(experiment, test_devices());

  experiment.sampling.max_steps = GENERATE(4, 5);
  const Outcome first = run(experiment, test_devices());
  experiment.sampling.max_steps.reset();
  experiment.sampling.start = RunState::from_notes(first.last.notes).position;
  experiment.training.initial = first.last;
  const Outcome second = run(experiment, test_devices());

  CHECK_CLOSE(second.weights(), unbroken.weights());
  CHECK(second.markers.at(0).epoch == unbroken.markers.at(1).epoch);
  CHECK(second.updates.back().loss_scale == unbroken.updates.back().loss_scale);
}

TEST_CASE("steps allocate nothing and build no plan", "[training]") {
  Experiment experiment = clusters(36, 7, 2);
  experiment.training.real = GENERATE(DType::f32, DType::bf16);
  experiment.sampling.accumulate = 2;
  experiment.sampling.evaluations = {{"val", 1, 29}};
  check_steps_are_prepared(experiment, test_devices());
}

TEST_CASE("patience ends a run exactly at an epoch, though the host had run ahead", "[training]") {
  Experiment experiment = clusters(12, 6, 1000);
  experiment.training.schedule = [](double rate, const Progress& at) {
    return at.epoch <= 2 ? rate : 0;
  };
  experiment.sampling.evaluations = {{"val", 0, 12}};
  experiment.sampling.saves_each_epoch = false;
  experiment.monitor = {"val_loss", 3};
  const Outcome outcome = run(experiment, test_devices());

  REQUIRE(outcome.markers.size() == 5);
  CHECK(outcome.updates.size() == 10);
  CHECK(outcome.markers[1].is_best);
  CHECK_FALSE(outcome.markers[2].is_best);
  CHECK(outcome.markers[4].ticket.ending == Ending::stopped_early);
  const RunState state = RunState::from_notes(outcome.last.notes);
  CHECK(state.position == Position{10, 5, 0});
  CHECK(state.best->step == 4);
}

TEST_CASE("a loss that is no longer finite ends the run, and names the step", "[training]") {
  Experiment experiment = clusters(12, 6, 5);
  experiment.example = [plain = experiment.example](const Ticket& ticket, std::int64_t index) {
    Example example = plain(ticket, index);
    if (ticket.position.steps == 3) example.input[0] = NAN;
    return example;
  };
  CHECK_THROWS_WITH(run(experiment, test_devices()),
                    ContainsSubstring("step 3: training has diverged"));
}

}  // namespace
}  // namespace millrace::testing
