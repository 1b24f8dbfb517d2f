// Each kind of target and loss, in whole graphs on the test devices.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <millrace/models/gpt2.hpp>

#include "devices/support/test_devices.hpp"
#include "stages/two_inputs.hpp"

namespace millrace::testing {
namespace {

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

TEST_CASE("a composed loss trains a language model as the fused one does", "[training][named]") {
  // The 11 tokens are padded to 16 columns.
  const auto tokens = [](const Ticket&, std::int64_t index) {
    const auto first = static_cast<float>(index);
    return Example{{first, 1, 2}, {1, 2, index == 1 ? -1 : first}};
  };
  Experiment experiment{
      .training = {.model =
                       gpt2({.layers = 1, .heads = 1, .width = 8, .context = 3, .vocabulary = 11})},
      .size = 4,
      .example = tokens,
      .sampling = {.batch_size = 4, .epochs = 3, .evaluations = {{"val", 0, 4}}}};
  const Outcome fused = run(experiment, open_devices("cpu"));
  const auto of_tokens = [](Tape& tape, const Value& logits, const Value& next) {
    return cross_entropy(tape, logits, next);
  };
  experiment.training.loss = ComposedLoss{of_tokens, Task::classes};
  const Outcome composed = run(experiment, test_devices());
  CHECK_CLOSE(composed.losses(), fused.losses(), other_order);
  CHECK_CLOSE(composed.weights(), fused.weights(), other_order);
  CHECK(composed.scores.back().metrics.at("accuracy") ==
        fused.scores.back().metrics.at("accuracy"));
}

TEST_CASE("a lone logit for each sample or pixel needs no axis of labels", "[training][named]") {
  const bool is_per_pixel = GENERATE(false, true);
  Experiment experiment = recorded_case("mask", test_devices());
  experiment.training.loss = BinaryCrossEntropy{};
  experiment.sampling.epochs = 2;
  experiment.example = [=, plain = experiment.example](const Ticket& ticket, std::int64_t index) {
    Example example = plain(ticket, index);
    example.targets["mask"].assign(is_per_pixel ? 4 : 1, static_cast<double>(index % 2));
    return example;
  };
  const auto outcome_with = [&](bool has_axis) {
    Experiment one = experiment;
    const Shape rows = is_per_pixel ? Shape{4} : Shape{};
    one.targets = {{"mask", has_axis ? (is_per_pixel ? Shape{4, 1} : Shape{1}) : rows, DType::u8}};
    one.training.model.forward = [=, forward = two_inputs(is_per_pixel).forward](
                                     Tape& tape, const NamedValues& inputs) {
      const Value logits = forward(tape, inputs);
      return has_axis || is_per_pixel ? slice(tape, logits, -1, 0, 1) : select(tape, logits, -1, 0);
    };
    return run(one, test_devices());
  };
  const Outcome with_axis = outcome_with(true);
  const Outcome without = outcome_with(false);
  CHECK_CLOSE(without.losses(), with_axis.losses(), other_order);
  CHECK(without.scores.back().metrics == with_axis.scores.back().metrics);
  CHECK(without.scores.back().samples == (is_per_pixel ? 28 : 7));
  CHECK(without.scores.back().per_class.at(0).samples == (is_per_pixel ? 12 : 3));
}

}  // namespace
}  // namespace millrace::testing
