// Several inputs, outputs and targets, in whole graphs on the test devices.

#include <cmath>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/models/gradient_check.hpp>
#include <millrace/stages/detail/replica_group.hpp>
#include <millrace/stages/replicas.hpp>
#include <millrace/stages/run_state.hpp>

#include "devices/support/test_devices.hpp"
#include "stages/two_inputs.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

TEST_CASE("named batches replay and resume to the same bits, and allocate nothing in a step",
          "[training][named]") {
  Experiment experiment = recorded_case(GENERATE("class", "labels", "soft"), test_devices());
  // Steps of 3, 3 and 1 samples, each with other ones.
  experiment.sampling.batch_size = 3;
  experiment.sampling.epochs = 2;
  check_steps_are_prepared(experiment, test_devices());
  const Outcome whole = run(experiment, test_devices());

  experiment.training.replays = false;
  experiment.sampling.max_steps = 2;
  experiment.training.initial = run(experiment, test_devices()).last;
  experiment.sampling.max_steps.reset();
  experiment.sampling.start = RunState::from_notes(experiment.training.initial->notes).position;
  const Outcome resumed = run(experiment, test_devices());
  CHECK_CLOSE(resumed.weights(), whole.weights());
  CHECK(resumed.scores.back().metrics == whole.scores.back().metrics);
}

TEST_CASE("tensors of every type arrive whole, and a metric sees them", "[training][named]") {
  Experiment experiment = recorded_case("class", test_devices());
  experiment.sampling.epochs = 0;
  for (const DType type : {DType::u8, DType::i32, DType::i64, DType::f16, DType::bf16, DType::f64})
    experiment.targets.push_back({to_string(type), {5}, type, Shape{3}});
  experiment.example = [plain = experiment.example](const Ticket& ticket, std::int64_t index) {
    Example example = plain(ticket, index);
    for (const char* type : {"u8", "i32", "i64", "f16", "bf16", "f64"})
      example.targets[type] = {0, 0, 2};
    return example;
  };
  const auto is_whole = [](const ScoredRow& row, std::span<double> sums) {
    const NamedTensors& all = row.named_targets;
    sums[0] += all["u8"].as<std::uint8_t>()[2] == 2 && all["i32"].as<std::int32_t>()[2] == 2 &&
               all["i64"].as<std::int64_t>()[2] == 2 && all["f64"].as<double>()[2] == 2 &&
               all["f16"].as<std::uint16_t>()[2] == 0x4000 &&
               all["bf16"].as<std::uint16_t>()[2] == 0x4000 && all["f64"].shape == Shape{3};
  };
  const auto left = [](const ScoredRow& row, std::span<double> sums) {
    sums[0] += row.named_outputs["box"].as<float>()[0];
  };
  experiment.training.metrics = {{"whole", is_whole}, {"left", left}};
  double expected = 0;
  experiment.extend = [&](const Flow<Step>& steps) {
    steps.sink("boxes", [&, sample = 0](const Step& step) mutable {
      for (std::size_t at = 0; at < step.outputs.size() / 3; at += 2) {
        if (sample++ != 2) expected += step.other_outputs[0].values[at] / 6;  // 2 has no class
      }
    });
  };
  const Scores scores = run(experiment, test_devices()).scores.at(0);
  CHECK(scores.metrics.at("whole") == 1);
  CHECK_CLOSE(std::vector{scores.metrics.at("left")}, std::vector{expected}, other_order);
}

TEST_CASE("a missing or misshapen tensor is named", "[named]") {
  const Devices devices = open_devices("cpu");
  Experiment experiment = recorded_case("class", devices);
  const auto change_samples = [&](const std::function<void(Example&)>& change) {
    experiment.example = [=, plain = experiment.example](const Ticket& ticket, std::int64_t index) {
      Example example = plain(ticket, index);
      if (index == 3) change(example);
      return example;
    };
  };
  std::string message;
  SECTION("an input that a sample lacks") {
    change_samples([](Example& example) { example.inputs.erase("meta"); });
    message = "sample 3: pack_sample did not write 'meta'";
  }
  SECTION("a target of another size") {
    change_samples([](Example& example) { example.targets["box"].push_back(0); });
    message = "sample 3: the sample's 'box' is f32[3], where the batch takes f16[2]";
  }
  SECTION("an input that the batch lacks") {
    experiment.inputs.pop_back();
    message = "there is no tensor 'meta', only 'points'";
  }
  SECTION("one name twice") {
    experiment.targets.push_back(experiment.targets[1]);
    message = "two tensors are named 'box'";
  }
  SECTION("a stage that drops an input") {
    experiment.edit = [](Graph& graph) {
      graph.insert_after("batch", "drop", [](Batch batch) {
        if (batch.inputs) batch.inputs = {{"points", batch.inputs}};
        return batch;
      });
    };
    message = "there is no tensor 'meta', only 'points'";
  }
  SECTION("a head with no loss") {
    experiment.training.loss = CrossEntropy{};
    message = "'box' would not learn";
  }
  SECTION("targets in another order") {
    std::swap(experiment.targets[0], experiment.targets[1]);
    message = "first output is 'logits', but the first target is 'box'";
  }
  SECTION("classes for other rows") {
    experiment.targets[0].shape = {4};
    message = "the model gave f32[5, 6] for the target 'class' i32[5, 4]";
  }
  SECTION("a loss that is summed over the samples") {
    experiment.training.loss =
        ComposedLoss{[](Tape& tape, const NamedValues& outputs, const NamedValues&) {
          return sum(tape, outputs["box"], {0, 1});
        }};
    message = "the loss returned f32[] for 5 samples";
  }
  SECTION("labels of 255") {
    experiment = recorded_case("labels", devices);
    experiment.sampling.epochs = GENERATE(0, 1);
    if (experiment.sampling.epochs > 0) experiment.sampling.evaluations.clear();
    change_samples([](Example& example) { example.targets["labels"][0] = 255; });
    message = "a label's target is 255, but must be from 0 to 1";
  }
  SECTION("a negative probability") {
    experiment = recorded_case("soft", devices);
    change_samples([](Example& example) { example.targets["soft"][5] = -1; });
    message = "a soft target is -1, but must be from 0 to 1";
  }
  SECTION("a class past the last, in training or in an evaluation") {
    experiment = recorded_case("mask", devices);
    experiment.sampling.epochs = GENERATE(0, 1);
    change_samples([](Example& example) { example.targets["mask"][3] = 6; });
    message = "a target is the class 6, but the model scores only 0 to 5";
  }
  SECTION("an input that is not a number") {
    change_samples([](Example& example) { example.inputs["points"][0] = NAN; });
    message = "the first step's loss is not finite, before any update";
  }
  CHECK_THROWS_WITH(run(experiment, devices), ContainsSubstring(message));
}

TEST_CASE("labels need one name for each logit", "[named]") {
  const Devices devices = open_devices("cpu");
  const Experiment experiment = recorded_case("labels", devices);
  const Replicas replicas(
      devices, experiment.training,
      {.rows = {.train = {2}}, .inputs = experiment.inputs, .targets = experiment.targets});
  replicas.group().expect_classes(2);
  CHECK_THROWS_WITH(
      replicas.group().start(),
      ContainsSubstring("names 2 labels, but the last axis of the model's output has 6"));
}

TEST_CASE("an ignored pixel passes nothing back, though a focal loss is steep there", "[named]") {
  const Devices devices = open_devices("cpu");
  Experiment experiment = recorded_case("mask", devices);
  experiment.example = [plain = experiment.example](const Ticket& ticket, std::int64_t index) {
    Example example = plain(ticket, index);
    example.targets["mask"][0] = -1;
    return example;
  };
  const auto focal = [](Tape& tape, const Value& logits, const Value& classes) {
    const Value losses = cross_entropy(tape, logits, classes);
    const Value doubt = scale(tape, exp(tape, scale(tape, losses, -1)), -1, 1);
    return multiply(tape, sqrt(tape, doubt), losses);
  };
  experiment.training.loss = ComposedLoss{focal, Task::classes};
  const Outcome outcome = run(experiment, devices);
  CHECK(outcome.scores.back().metrics.at("loss") < outcome.scores.front().metrics.at("loss"));
}

TEST_CASE("check_gradients covers every input and every output", "[named]") {
  Model model = two_inputs(false);
  const Tensor points = random_tensor({2, 4, 3});
  const Tensor meta = random_tensor({2, 2}, 1);
  model.forward = [forward = model.forward](Tape& tape, NamedValues inputs) {
    inputs["meta"] = scale(tape, inputs["meta"], 128);
    return forward(tape, inputs);
  };
  const GradientCheckOptions options{.device = test_devices().back(), .elements = 2};
  const NamedTensors batch{{"points", points}, {"meta", meta}};
  const GradientReport report = check_gradients(model, batch, options);
  INFO(to_text(report));
  CHECK(report.passed());
  CHECK(report.results.at(1).name == "meta");

  model.forward = [forward = model.forward](Tape& tape, const NamedValues& inputs) {
    NamedValues outputs = forward(tape, inputs);
    outputs["box"] = detach(tape, outputs["box"]);
    return outputs;
  };
  CHECK_FALSE(check_gradients(model, batch, options).passed());
  CHECK_THROWS_WITH(check_gradients(model, {{"points", points}, {"meta", meta.rows(0, 1)}}),
                    ContainsSubstring("f32[1, 2] for 'meta'"));
}

}  // namespace
}  // namespace millrace::testing
