// What a network with batch norm needs of checkpoints, stops and failures, on CPU replicas.

#include <atomic>
#include <stdexcept>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/base/error.hpp>
#include <millrace/models/batch_norm.hpp>
#include <millrace/models/image_layers.hpp>
#include <millrace/pipeline/errors.hpp>
#include <millrace/stages/run_state.hpp>

#include "fixtures/closeness.hpp"
#include "stages/convnets.hpp"
#include "support/files.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

/// One step of a lone batch norm, on images of one value each.
Outcome observe(const std::vector<float>& values, bool shares_statistics) {
  Experiment experiment{
      .training = {.shares_statistics = shares_statistics, .statistics_momentum = 0.5},
      .size = std::ssize(values),
      .image = Shape{1, 1, 1},
      .sampling = {.batch_size = std::ssize(values)}};
  const BatchNorm norm(experiment.training.model.parameters, "bn", 1);
  experiment.training.model.forward = [norm](Tape& tape, const Value& input) {
    return flatten(tape, norm(tape, normalize(tape, input)));
  };
  experiment.example = [&](const Ticket& /*ticket*/, std::int64_t row) {
    return Example{{values[row]}, {0}};
  };
  return run(experiment, open_devices("cpu:3"));
}

TEST_CASE("shares of one value, or none, keep the running statistics finite") {
  // From a mean of 0 and a variance of 1, half way to the step's. One value says nothing of a
  // variance.
  CHECK(observe({2, 6}, false).weights("bn.running") == std::vector<float>{2, 1});
  CHECK(observe({2, 6}, true).weights("bn.running") == std::vector<float>{2, 4.5});
  CHECK(observe({2}, true).weights("bn.running") == std::vector<float>{1, 1});
}

TEST_CASE("a ResNet goes on from its checkpoint with the same bits") {
  Experiment experiment = recorded_convnet("basic");
  experiment.training.optimizer = Adam{};
  experiment.training.real = GENERATE(DType::f32, DType::bf16);
  experiment.sampling.epochs = 4;
  const Devices devices = open_devices("cpu:2");
  const Outcome unbroken = run(experiment, devices);

  const ScratchFolder folder;
  experiment.sampling.max_steps = 2;
  write_checkpoint(folder / "a.h5", run(experiment, devices).last);
  experiment.sampling.max_steps.reset();
  experiment.training.initial = read_checkpoint(folder / "a.h5");
  experiment.sampling.start = RunState::from_notes(experiment.training.initial->notes).position;
  CHECK_CLOSE(run(experiment, devices).weights(), unbroken.weights());
}

TEST_CASE("an optimizer's slots have the weights' axis order, and no statistics") {
  Experiment experiment = recorded_convnet("other_layers");
  experiment.training.optimizer = Sgd{.lr = 1, .momentum = 0.9};
  experiment.sampling.epochs = 1;
  const Outcome outcome = run(experiment, open_devices("cpu"));
  const Weights& velocities = outcome.last.optimizer->slots.at("momentum_buffer");
  CHECK(velocities.at("first.weight").shape == Shape{5, 3, 3, 3});
  CHECK(velocities.size() == outcome.last.weights.size() - 2);

  std::vector<float> expected =
      Outcome{.last = *experiment.training.initial}.weights("first.weight");
  const float* velocity = velocities.at("first.weight").as<float>();
  for (float& weight : expected) weight -= *velocity++;
  CHECK_CLOSE(outcome.weights("first.weight"), expected);
}

TEST_CASE("replicas that share their statistics never wait for one that has stopped") {
  Experiment experiment = recorded_convnet("other_layers");
  experiment.sampling.epochs = 1000;
  const Devices devices = open_devices("cpu:3");

  SECTION("a share that cannot be read") {
    experiment.example = [plain = experiment.example, bad = GENERATE(0, 1, 2, 3)](
                             const Ticket& ticket, std::int64_t row) {
      if (ticket.epoch == 4 && row == bad) throw std::runtime_error("planted");
      return plain(ticket, row);
    };
    CHECK_THROWS_WITH(run(experiment, devices), ContainsSubstring("planted"));
    for (const auto& device : devices) CHECK_NOTHROW(device->synchronize());
  }
  SECTION("patience that runs out") {
    experiment.training.schedule = [](double /*rate*/, const Progress& /*at*/) { return 0; };
    experiment.monitor = {"learning_rate", 2};
    CHECK(run(experiment, devices).updates.size() == 3);
    for (const auto& device : devices) CHECK_NOTHROW(device->synchronize());
  }
  SECTION("a model that throws on one replica") {
    Model& model = experiment.training.model;
    model.forward = [calls = std::make_shared<std::atomic<int>>(0), forward = model.forward](
                        Tape& tape, const Value& input) {
      if (++*calls == 29) throw std::runtime_error("planted");
      return forward(tape, input);
    };
    CHECK_THROWS_WITH(run(experiment, devices), ContainsSubstring("planted"));
  }
}

TEST_CASE("a batch too large for the device is the cause of the run's error") {
  Experiment experiment = clusters(8, 8, 1);
  experiment.training.model.forward = [](Tape& tape, const Value& /*input*/) {
    return Value{tape.take({8, std::int64_t{1} << 50U}, DType::f32)};
  };
  try {
    run(experiment, open_devices("cpu:2"));
    FAIL("the run ended well");
  } catch (const StageError& error) {
    CHECK_THROWS_AS(std::rethrow_exception(error.cause()), OutOfMemory);
  }
}

}  // namespace
}  // namespace millrace::testing
