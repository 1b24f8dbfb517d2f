// airbench's parts on the test devices, against PyTorch.

#include <cmath>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <millrace/models/airbench.hpp>
#include <millrace/models/views.hpp>
#include <millrace/models/whitening.hpp>
#include <millrace/stages/alternating_flip.hpp>

#include "devices/support/test_devices.hpp"
#include "fixtures/closeness.hpp"
#include "stages/convnets.hpp"

namespace millrace::testing {
namespace {

Experiment recorded_airbench() {
  Experiment experiment =
      recorded_convnet(Fixture("airbench"), airbench({.classes = 7, .width = 4}));
  Training& training = experiment.training;
  training.loss = CrossEntropy{0.2F};
  training.schedule = LinearDecay{};
  fix_airbench_layers(training);
  use_airbench_optimizers(training, airbench_muon, experiment.size);
  return experiment;
}

TEST_CASE("ten steps of airbench, and its views, follow PyTorch", "[convnets]") {
  // Muon lifts a gradient's faint directions, and their rounding errors with them.
  constexpr Tolerance rounding{5e-5};
  const Fixture expected("airbench");
  Experiment experiment = recorded_airbench();
  const Outcome outcome = run(experiment, repeatable_test_devices());
  CHECK_CLOSE(outcome.losses(), expected["losses"].values(), rounding);
  CHECK_CLOSE(digests_of(outcome.last.weights), expected["digests"].values(), rounding);

  const Model plain = experiment.training.model;
  experiment.training.initial = {outcome.last.weights};
  experiment.sampling.epochs = 0;
  experiment.sampling.evaluations = {{"outputs", 1, experiment.size, true}};
  experiment.example = [example = experiment.example](const Ticket& /*ticket*/, std::int64_t row) {
    return example({.epoch = 10}, row);
  };
  for (const int views : {1, 2, 6}) {
    CAPTURE(views);
    experiment.training.model = with_views(plain, views);
    CHECK_CLOSE(run(experiment, repeatable_test_devices()).outputs,
                expected["outputs"][std::to_string(views)].values(), rounding);
  }
}

TEST_CASE("whitening finds PyTorch's filters", "[airbench]") {
  const Experiment experiment = recorded_airbench();
  Whitening whitening({});
  for (std::int64_t row = 0; row < experiment.size; ++row) {
    const std::vector<float> image = experiment.example({.epoch = 10}, row).input;
    whitening.add(std::vector<std::uint8_t>(image.begin(), image.end()), 20, 20);
  }
  constexpr std::size_t size = Whitening::patch_values;
  std::vector<float> filters(Whitening::filters * size);
  whitening.write_filters(filters);

  std::vector<double> expected = Fixture("airbench")["whitening"].values();
  for (std::size_t i = 0; i < size * size; ++i) {
    expected[i] *= std::copysign(1, filters[i / size * size]);  // an eigenvector's sign is free
    expected.push_back(-expected[i]);
  }
  CHECK_CLOSE(filters, expected, {1e-5});
}

TEST_CASE("airbench's convolutions start by passing their input on", "[airbench]") {
  const Tensor filters =
      airbench({.width = 4}).parameters.initial_weights(0).at("layers.2.conv1.weight");
  for (std::int64_t i = 0; const float value : filters.span<float>()) {
    const std::int64_t out = i / 36;
    const bool is_own_centre = i++ % 36 == (9 * out) + 4;
    if (out < 4) CHECK(value == (is_own_centre ? 1 : 0));
    if (out >= 4) CHECK((value != 0 && std::abs(value) <= 1.0F / 6));
  }
}

TEST_CASE("an alternating flip mirrors half of the images, and then the others", "[airbench]") {
  int mirrored = 0;
  int as_with_another_seed = 0;
  for (std::int64_t sample = 0; sample < 1000; ++sample) {
    const bool first = AlternatingFlip{1}.mirrors(sample, 1);
    REQUIRE(AlternatingFlip{1}.mirrors(sample, 2) != first);
    REQUIRE(AlternatingFlip{1}.mirrors(sample, 3) == first);
    mirrored += first ? 1 : 0;
    as_with_another_seed += AlternatingFlip{2}.mirrors(sample, 1) == first ? 1 : 0;
  }
  CHECK(std::abs(mirrored - 500) < 60);
  CHECK(std::abs(as_with_another_seed - 500) < 60);
}

}  // namespace
}  // namespace millrace::testing
