// Several inputs, outputs and targets, and each kind of target, in whole graphs on the test
// devices.

#include <cmath>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/models/gradient_check.hpp>
#include <millrace/models/layers.hpp>
#include <millrace/models/loss_functions.hpp>
#include <millrace/stages/run_state.hpp>

#include "devices/support/test_devices.hpp"
#include "fixtures/closeness.hpp"
#include "fixtures/fixture.hpp"
#include "stages/rig.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr Tolerance other_order{3e-6, 1e-5};

Model two_inputs(bool is_per_pixel) {
  Model model;
  const Linear points(model.parameters, "points", 3, 5);
  const Linear meta(model.parameters, "meta", 2, 5);
  const Linear head(model.parameters, "head", 5, 6);
  const Linear box(model.parameters, "box", 5, 2);
  model.forward = [=](Tape& tape, const NamedValues& inputs) -> NamedValues {
    const Value shift = meta(tape, normalize(tape, inputs["meta"], 1.0F / 128));
    const Value hidden = tanh(tape, add(tape, points(tape, normalize(tape, inputs["points"])),
                                        reshape(tape, shift, {-1, 1, 5})));
    const Value pooled = mean(tape, hidden, 1);
    return {{"logits", head(tape, is_per_pixel ? hidden : pooled)}, {"box", box(tape, pooled)}};
  };
  return model;
}

Value class_and_box(Tape& tape, const NamedValues& outputs, const NamedValues& targets) {
  const Value miss = pow(tape, subtract(tape, outputs["box"], targets["box"]), 2);
  return add(tape, cross_entropy(tape, outputs["logits"], targets["class"], 0.125F),
             scale(tape, mean(tape, miss, 1), 3));
}

/// A case of loss_cases.py, by its first target. Each epoch is one step on all seven samples.
Experiment recorded_case(const std::string& name, const Devices& devices) {
  Experiment experiment{.training = {.model = two_inputs(name == "mask"),
                                     .loss = CrossEntropy{0.125F},
                                     .optimizer = Sgd{name == "labels" ? 1 : 0.25, 0.75},
                                     .bucket_bytes = 64},
                        .size = 7,
                        .sampling = {.batch_size = 7,
                                     .epochs = 10,
                                     .evaluations = {{"val", 1, 7}, {"outputs", 1, 7, true}},
                                     .evaluation_batch_size = 5},
                        .inputs = {{"points", {4, 3}}, {"meta", {2}, DType::u8}}};
  Training& training = experiment.training;
  if (name == "class") {
    // The boxes are exact in 16 bits.
    experiment.targets = {{"class", {}, DType::i32}, {"box", {2}, DType::f16}};
    training.loss = ComposedLoss{class_and_box, Task::classes};
  } else if (name == "labels") {
    experiment.targets = {{"labels", {6}, DType::u8}};
    training.loss = BinaryCrossEntropy{Constant(devices, {0.5, 1, 1.5, 2, 2.5, 3})};
  } else {
    experiment.targets = {name == "soft" ? TensorShape{"soft", {6}}
                                         : TensorShape{"mask", {4}, DType::i32}};
  }
  const Fixture weights = Fixture("losses")["weights"];
  training.initial.emplace();
  for (const std::string& key : weights.keys()) {
    const Tensor& tensor = training.initial->weights[key] = host_tensor(weights[key].shape());
    std::ranges::copy(weights[key].values_as<float>(), tensor.as<float>());
  }
  experiment.example = [targets = experiment.targets](const Ticket&, std::int64_t index) {
    const auto row = [&](const std::string& key) {
      const std::vector<double> all = Fixture("losses")["batch"][key].values();
      const std::int64_t width = std::ssize(all) / 7;
      return std::pair(key, std::vector(&all[index * width], &all[index * width] + width));
    };
    Example example{.inputs = {row("points"), row("meta")}};
    for (const TensorShape& target : targets) example.targets.insert(row(target.name));
    return example;
  };
  return experiment;
}

template <class T>
std::vector<T> last_of(const std::vector<T>& all, std::int64_t count) {
  return {all.end() - count, all.end()};
}

TEST_CASE("each kind of target trains as in PyTorch, and scores as in scikit-learn",
          "[training][named]") {
  const std::string name = GENERATE("class", "labels", "soft", "mask");
  Experiment experiment = recorded_case(name, test_devices());
  // Micro-batches of two samples leave the third replica without any.
  experiment.sampling.accumulate = GENERATE(1, 3);
  CAPTURE(name, experiment.sampling.accumulate);
  std::vector<float> boxes;
  experiment.extend = [&](const Flow<Step>& steps) {
    steps.sink("boxes", [&](const Step& step) {
      for (const OutputValues& one : step.other_outputs)
        boxes.insert(boxes.end(), one.values.begin(), one.values.end());
    });
  };
  const Outcome outcome = run(experiment, test_devices());

  const Fixture expected = Fixture("losses")["cases"][name];
  CHECK_CLOSE(outcome.losses(), expected["losses"].values(), other_order);
  CHECK_CLOSE(last_of(outcome.outputs, expected["logits"].shape().elements()),
              expected["logits"].values(), other_order);
  CHECK_CLOSE(last_of(boxes, 14), expected["box"].values(), other_order);
  const Scores& scores = outcome.scores.back();
  for (const std::string& metric : expected["scores"].keys()) {
    CAPTURE(metric);
    CHECK_CLOSE(std::vector{scores.metrics.at(metric)},
                std::vector{expected["scores"][metric].number()}, other_order);
  }
  CHECK(scores.metrics.contains("iou") == expected["scores"].has("iou"));
  CHECK(scores.is_per_pixel == (name == "mask"));
  CHECK(outcome.updates[0].accuracy.has_value() == (name != "labels"));
}

TEST_CASE("each kind of target trains in 16 bits, with loss scaling", "[training][named]") {
  const std::string name = GENERATE("class", "labels", "soft", "mask");
  Experiment experiment = recorded_case(name, test_devices());
  const DType real = experiment.training.real = supported(GENERATE(DType::bf16, DType::f16));
  CAPTURE(name, to_string(real));
  experiment.sampling.epochs = 4;
  experiment.training.loss_scaling = {.initial = 256, .growth_interval = 2};
  const Outcome outcome = run(experiment, test_devices());

  std::vector<double> expected = Fixture("losses")["cases"][name]["losses"].values();
  expected.resize(4);
  CHECK_CLOSE(outcome.losses(), expected, {.relative = real == DType::bf16 ? 0x1p-6 : 0x1p-9});
  if (real == DType::f16) CHECK(outcome.updates.back().loss_scale == 1024);
}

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

TEST_CASE("a composed loss may be of each pixel, or of each sample", "[training][named]") {
  Experiment experiment = recorded_case("mask", test_devices());
  const auto of_pixels = [](Tape& tape, const Value& logits, const Value& mask) {
    return cross_entropy(tape, logits, mask, 0.125F);
  };
  experiment.training.loss = ComposedLoss{of_pixels, Task::classes};
  CHECK_CLOSE(run(experiment, test_devices()).losses(),
              Fixture("losses")["cases"]["mask"]["losses"].values(), other_order);

  // With no task, every pixel counts.
  experiment.training.loss = ComposedLoss{of_pixels};
  const Outcome by_pixel = run(experiment, test_devices());
  CHECK(by_pixel.scores.back().metrics.size() == 1);
  experiment.training.loss = ComposedLoss{[&](Tape& tape, const Value& logits, const Value& mask) {
    return mean(tape, of_pixels(tape, logits, mask), 1);
  }};
  CHECK_CLOSE(run(experiment, test_devices()).losses(), by_pixel.losses(), other_order);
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
    experiment.sampling.epochs = 0;
    change_samples([](Example& example) { example.targets["labels"][0] = 255; });
    message = "a label's target is 255, but must be from 0 to 1";
  }
  CHECK_THROWS_WITH(run(experiment, devices), ContainsSubstring(message));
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
