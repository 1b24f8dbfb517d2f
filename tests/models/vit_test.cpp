// The ViT of vit_cases.py in the real graph on the test devices, against Hugging Face's.

#include <algorithm>
#include <cmath>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/models/vit.hpp>

#include "devices/support/test_devices.hpp"
#include "fixtures/closeness.hpp"
#include "fixtures/fixture.hpp"
#include "stages/convnets.hpp"

namespace millrace::testing {
namespace {

constexpr Tolerance vit_rounding{2e-6, 2e-6};

VitOptions tiny_vit(float dropout = 0, bool recompute = false) {
  return {.layers = 3,
          .heads = 2,
          .width = 16,
          .mlp_width = 24,
          .classes = 5,
          .image_size = 12,
          .patch_size = 4,
          .epsilon = 1e-3,
          .dropout = dropout,
          .recompute = recompute};
}

Weights tiny_vit_weights() {
  Weights weights = vit(tiny_vit()).parameters.initial_weights(0);
  for (std::uint64_t key = 0; const auto& [name, tensor] : weights) {
    const double centre = name_matches("*norm*.weight", name) ? 0.5 : -0.5;
    Random random(key++);
    for (float& value : tensor.span<float>())
      value = static_cast<float>(centre + (static_cast<double>(random.next() >> 40U) / 0x1p24));
  }
  return weights;
}

// Each epoch is one step. After the first, the velocity is the gradient.
Experiment vit_step(const VitOptions& options = tiny_vit()) {
  const Shape image{12, 12, 3};
  const auto example = [image](const Ticket& ticket, std::int64_t row) {
    const std::int64_t step = std::max<std::int64_t>(ticket.epoch, 1);
    return random_image(image, (100 * step) + row, (step + (3 * row)) % 5);
  };
  return {.training = {.model = vit(options),
                       .optimizer = Sgd{.lr = 0.1, .momentum = 0.9},
                       .bucket_bytes = 1024,
                       .initial = ModelState{tiny_vit_weights()}},
          .size = 5,
          .example = example,
          .image = image,
          .sampling = {.batch_size = 5, .saves_each_epoch = false}};
}

TEST_CASE("a ViT's logits and gradients are Hugging Face's", "[vit]") {
  const Fixture expected("vit");
  Experiment experiment = vit_step();
  experiment.sampling.accumulate = GENERATE(1, 2);
  const Outcome trained = run(experiment, test_devices());
  CHECK_CLOSE(digests_of(trained.last.optimizer->slots.begin()->second),
              expected["gradients"].values(), {2e-7, 2e-6});

  experiment.sampling = {.batch_size = 3, .epochs = 0, .evaluations = {{"logits", 1, 5, true}}};
  CHECK_CLOSE(run(experiment, test_devices()).outputs, expected["logits"].values(), {5e-6});
}

TEST_CASE("ten AdamW steps of a ViT follow Hugging Face's", "[vit]") {
  const Fixture expected("vit");
  Experiment experiment = vit_step();
  experiment.training.optimizer = AdamW{.lr = 0.01, .epsilon = 1e-3, .weight_decay = 0.1};
  experiment.training.groups = {
      {.patterns = {"*.bias", "*norm*", "cls_token", "pos_embed"}, .weight_decay = 0}};
  experiment.sampling.epochs = 10;
  for (const Devices& devices : {test_devices(), open_devices("cpu"), open_devices("cpu:3")}) {
    CAPTURE(devices.size());
    const Outcome outcome = run(experiment, devices);
    CHECK_CLOSE(outcome.losses(), expected["losses"].values(), vit_rounding);
    CHECK_CLOSE(digests_of(outcome.last.weights), expected["weights"].values(), vit_rounding);
    std::string names;
    for (const auto& [name, tensor] : outcome.last.weights) names += " " + name;
    CHECK(names.substr(1) == expected["names"].text());
  }
}

TEST_CASE("recomputing a ViT's blocks changes no bit", "[vit]") {
  using Patterns = std::vector<std::string>;
  const Patterns frozen = GENERATE(Patterns{}, Patterns{"p*", "cls_token", "blocks.0"});
  const auto train = [&](bool recompute) {
    Experiment experiment = vit_step(tiny_vit(0.25F, recompute));
    experiment.training.frozen = frozen;
    experiment.sampling.epochs = 2;
    return run(experiment, test_devices());
  };
  const Outcome kept = train(false);
  const Outcome recomputed = train(true);
  CHECK(std::abs(kept.losses()[0] - Fixture("vit")["losses"].values()[0]) > 1e-3);
  CHECK_CLOSE(recomputed.losses(), kept.losses());
  CHECK_CLOSE(recomputed.weights(), kept.weights());
}

TEST_CASE("a ViT in 16 bits stays near the CPU's steps", "[vit]") {
  Experiment experiment = vit_step();
  experiment.training.optimizer = Sgd{.lr = 0.02};
  experiment.training.loss_scaling.initial = 1024;
  experiment.sampling.epochs = 3;
  const Outcome exact = run(experiment, open_devices("cpu"));
  const DType real = experiment.training.real = supported(GENERATE(DType::bf16, DType::f16));
  const Outcome outcome = run(experiment, test_devices());
  const double epsilon = real == DType::bf16 ? 0x1p-7 : 0x1p-10;
  CHECK_CLOSE(outcome.losses(), exact.losses(), {.relative = epsilon});
  CHECK_CLOSE(outcome.weights(), exact.weights(), {.absolute = epsilon});
  CHECK(outcome.losses() != exact.losses());
}

TEST_CASE("a ViT's steps allocate nothing and build no plan", "[vit]") {
  const bool is_lean = GENERATE(false, true);
  Experiment experiment = vit_step(tiny_vit(0.25F, is_lean));
  if (is_lean) experiment.training.real = usual_16_bit_type();
  experiment.sampling.batch_size = 4;
  experiment.sampling.evaluation_batch_size = 3;
  experiment.sampling.evaluations = {{"val", 1, experiment.size}};
  check_steps_are_prepared(experiment, open_test_devices());
}

TEST_CASE("a position embedding is resized as Hugging Face does it", "[vit]") {
  const Tensor positions = tiny_vit_weights().at("pos_embed");
  for (const int grid : {1, 2, 4}) {
    const Fixture expected = Fixture("vit")["positions"][std::to_string(grid)];
    const Tensor resized = resize_positions(positions, grid);
    CHECK(resized.shape == expected.shape());
    CHECK_CLOSE(Outcome{.last = {{{"", resized}}}}.weights(), expected.values(), {2e-7});
  }
  CHECK_THROWS_WITH(resize_positions(host_tensor({1, 9, 4}), 2),
                    Catch::Matchers::ContainsSubstring("[1, 9, 4]"));
}

TEST_CASE("the ViTs have as many parameters as timm's", "[vit]") {
  CHECK(vit(vit_size("tiny")).parameters.elements() == 5'717'416);
  CHECK(vit(vit_size("small")).parameters.elements() == 22'050'664);
  CHECK(vit(vit_size("base")).parameters.elements() == 86'567'656);
  CHECK(vit(vit_size("large")).parameters.elements() == 304'326'632);
  using Catch::Matchers::ContainsSubstring;
  CHECK_THROWS_WITH(vit({.heads = 5}), ContainsSubstring("768 cannot be split among 5 heads"));
  CHECK_THROWS_WITH(vit({.image_size = 100}), ContainsSubstring("such as 112"));
}

}  // namespace
}  // namespace millrace::testing
