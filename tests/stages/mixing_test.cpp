// Mixup and cutmix: their draws, what a draw does, and whole graphs on the test devices.

#include <algorithm>
#include <cmath>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/models/image_layers.hpp>
#include <millrace/models/loss_functions.hpp>
#include <millrace/stages/run_state.hpp>

#include "devices/support/test_devices.hpp"
#include "models/bare_tape.hpp"
#include "stages/convnets.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using detail::draw_mix;
using detail::Mix;

constexpr Tolerance rounding{2e-6, 2e-5};

TEST_CASE("the weights of mixup and cutmix are distributed as torchvision's", "[mixing]") {
  const Fixture expected("mixing");
  const Values limits = expected["limits"].values();
  constexpr int steps = 20'000;
  for (const Fixture& one : expected["distributions"].items()) {
    const double alpha = one["alpha"].number();
    for (const Mixing& mixing : {Mixing{.mixup = alpha}, Mixing{.cutmix = alpha}}) {
      CAPTURE(mixing.mixup, mixing.cutmix);
      Values shares(limits.size());
      for (int step = 1; step <= steps; ++step) {
        const float weight = draw_mix(mixing, 3, step, 9, 13).weight;
        for (std::size_t i = 0; i < limits.size(); ++i) {
          if (weight <= limits[i]) shares[i] += 1.0 / steps;
        }
      }
      CHECK_CLOSE(shares, one[mixing.mixup > 0 ? "mixup" : "cutmix"].values(), {0.012});
    }
  }
}

TEST_CASE("half of the steps cut, and a class weighs what its pixels do", "[mixing]") {
  int cuts = 0;
  Values weights;
  Values areas;
  for (int step = 1; step <= 2000; ++step) {
    const Mix mix = draw_mix({1, 1}, 0, step, 7, 10);
    cuts += mix.inside + mix.outside == 1 ? 1 : 0;
    double sum = 0;
    for (int pixel = 0; pixel < 70; ++pixel) sum += mix.at(pixel / 10, pixel % 10);
    areas.push_back(sum / 70);
    weights.push_back(mix.weight);
  }
  CHECK(std::abs(cuts - 1000) < 80);
  CHECK_CLOSE(weights, areas, {1e-6});
  CHECK(std::ranges::max(weights) <= 0.5);
}

TEST_CASE("mixed images and their loss are PyTorch's", "[mixing]") {
  const Fixture given("mixing");
  const std::string kind = GENERATE("mixup", "cutmix");
  const std::string loss_name = GENERATE("smoothed", "composed", "weighted");
  const DType real = supported(GENERATE(DType::f32, DType::bf16));
  CAPTURE(kind, loss_name, to_string(real));
  BareTape bare(real);
  auto& tape = bare.tape;
  const Tolerance tolerance = real == DType::f32 ? rounding : Tolerance{1e-6, 0x1p-7};
  const detail::Mixer mixer(bare.rig.device(), {4, 5, 2});
  mixer.load(tape.stream(), {0, 0, 4, 4, 0, 1, 0.2F});  // nothing of it may stay
  mixer.load(tape.stream(), kind == "mixup" ? Mix{.outside = 0.25F, .weight = 0.25F}
                                            : Mix{1, 2, 2, 3, 1, 0, 0.3F});
  tape.begin_pass(true, {});
  const Tensor classes(bare.rig.put(given["classes"].values(), {9}, DType::i32), nullptr);
  const Value images = bare.put(given["images"].values(), given["images"].shape());
  mixer.mix(tape, images.tensor, classes);
  bare.check(images, {9, 4, 5, 2}, given[kind]["images"].values(), tolerance);

  Loss loss = CrossEntropy{0.25F};
  if (loss_name == "weighted") loss = WeightedCrossEntropy(test_devices(), {0.5, 1, 3});
  if (loss_name == "composed") {
    loss = ComposedLoss{[](Tape& on, const Value& logits, const Value& targets) {
                          return cross_entropy(on, logits, targets, 0.25F);
                        },
                        Task::classes};
  }
  Tensor gradient;
  const Value logits = bare.leaf(given["logits"], gradient);
  const Tensor losses = tape.take({9}, DType::f32);
  mixer.score(
      tape, loss,
      {logits.tensor, classes, losses, tape.take({9}, DType::i32), {}, 0, logits, Value{classes}});
  while (tape.step_back()) {
  }
  const Fixture expected = given[kind][loss_name == "weighted" ? "weighted" : "smoothed"];
  bare.check({losses}, {9}, expected["losses"].values(), rounding);
  bare.check({gradient}, {9, 3}, expected["gradient"].values(), tolerance);
}

const Shape small_image{4, 6, 2};

/// Batches of 7, 7 and 1 have a sample without a partner, and leave replicas without any.
Experiment mixed_images() {
  Experiment experiment{
      .training = {.loss = CrossEntropy{0.1F}, .optimizer = Sgd{0.1, 0.9}, .mixing = {1, 1}},
      .size = 15,
      .example = [](const Ticket& /*ticket*/,
                    std::int64_t index) { return random_image(small_image, index, index % 3); },
      .image = small_image,
      .sampling = {
          .batch_size = 7, .epochs = 3, .evaluations = {{"val", 1, 5}}, .keeps_pairs = true}};
  const Linear head(experiment.training.model.parameters, "fc", small_image.elements(), 3);
  experiment.training.model.forward = [head](Tape& tape, const Value& input) {
    return head(tape, normalize(tape, flatten(tape, input), 1 / 255.0F));
  };
  return experiment;
}

/// The same run without `Training::mixing`, on real inputs and soft targets from the host.
Experiment mixed_on_host(const Experiment& mixed) {
  Experiment experiment = mixed;
  experiment.training.mixing = {};
  experiment.image.reset();
  experiment.target_type = DType::f32;
  experiment.example = [mixed](const Ticket& ticket, std::int64_t index) {
    const auto order = SampleOrder(15, 0).at(ticket.epoch, 0, 15);
    const std::int64_t place = std::ranges::find(order, index) - order.begin();
    const bool has_partner = ticket.phase == Phase::train && place % 7 < 6 && place < 14;
    const Example other =
        mixed.example(ticket, has_partner ? order[(place / 7 * 7) + ((place % 7) ^ 1)] : index);
    const Mix mix = draw_mix(mixed.training.mixing, 0, ticket.position.steps, 4, 6);
    Example own = mixed.example(ticket, index);
    for (int i = 0; i < small_image.elements(); ++i) {
      own.input[i] = std::lerp(own.input[i], other.input[i], mix.at(i / 12, i / 2 % 6));
    }
    own.target.assign(3, 0);
    own.target[index % 3] += 1 - mix.weight;
    own.target[static_cast<int>(other.target[0])] += mix.weight;
    return own;
  };
  return experiment;
}

TEST_CASE("a mixed run is the same however its batches are cut", "[training][mixing]") {
  Experiment experiment = mixed_images();
  const Outcome expected = run(mixed_on_host(experiment), open_devices("cpu"));
  experiment.sampling.accumulate = GENERATE(1, 3, 7);
  const Outcome outcome = run(experiment, test_devices());
  CHECK_CLOSE(outcome.losses(), expected.losses(), rounding);
  CHECK_CLOSE(outcome.weights(), expected.weights(), rounding);
  CHECK_CLOSE(Values{outcome.scores.back().metrics.at("loss")},
              Values{expected.scores.back().metrics.at("loss")}, rounding);
  CHECK(outcome.updates.back().running_accuracy == expected.updates.back().running_accuracy);
}

TEST_CASE("real inputs are mixed too, and replayed or resumed steps keep their bits",
          "[training][mixing]") {
  Experiment experiment = clusters(15, 7, 2);
  experiment.training.real = supported(GENERATE(DType::f32, DType::f16));
  experiment.training.loss_scaling.initial = 256;
  experiment.sampling.keeps_pairs = true;
  const Outcome plain = run(experiment, test_devices());
  experiment.training.mixing.mixup = 1;
  const Outcome unbroken = run(experiment, test_devices());
  CHECK(unbroken.losses()[0] != plain.losses()[0]);
  check_steps_are_prepared(experiment, test_devices());

  experiment.training.replays = false;
  experiment.sampling.max_steps = 4;
  experiment.training.initial = run(experiment, test_devices()).last;
  experiment.sampling.max_steps.reset();
  experiment.sampling.start = RunState::from_notes(experiment.training.initial->notes).position;
  CHECK_CLOSE(run(experiment, test_devices()).weights(), unbroken.weights());
}

TEST_CASE("what cannot be mixed is refused", "[mixing]") {
  const auto check = [](const Experiment& experiment, const std::string& text) {
    CHECK_THROWS_WITH(run(experiment, open_devices("cpu")), ContainsSubstring(text));
  };
  Experiment experiment = mixed_images();
  experiment.sampling.keeps_pairs = false;
  check(experiment, "need SamplerOptions::keeps_pairs");
  experiment.training.mixing.mixup = -1;
  check(experiment, "alpha of mixup must be finite and not negative");

  experiment = mixed_on_host(mixed_images());
  experiment.training.mixing.mixup = 1;
  check(experiment, "one i32 class");
  experiment = clusters(4, 4, 1);
  experiment.training.mixing.cutmix = 1;
  check(experiment, "cutmix needs inputs of [height, width]");

  experiment = mixed_images();
  Model& model = experiment.training.model;
  model.forward = [forward = model.forward](Tape& tape, const Value& input) {
    return forward(tape, transpose(tape, input, 1, 2));
  };
  check(experiment, "hands its bytes, as they come");
}

}  // namespace
}  // namespace millrace::testing
