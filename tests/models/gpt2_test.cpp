// GPT-2 in the real graph on the test devices, against Hugging Face and one CPU replica.

#include <algorithm>
#include <cmath>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <millrace/models/detail/replica.hpp>
#include <millrace/models/layers.hpp>

#include "devices/support/test_devices.hpp"
#include "fixtures/closeness.hpp"
#include "fixtures/fixture.hpp"
#include "models/language_steps.hpp"

namespace millrace::testing {
namespace {

constexpr Tolerance f32_rounding{2e-6, 2e-6};
constexpr std::int64_t recorded_targets = 33;

Experiment one_step(const Gpt2Options& options = tiny_gpt2,
                    const std::vector<std::int64_t>& lengths = recorded_lengths) {
  return language_step(gpt2(options), lengths);
}

Gpt2Options with_dropout(bool recompute = false) {
  Gpt2Options options = tiny_gpt2;
  options.dropout = 0.25F;
  options.recompute = recompute;
  return options;
}

std::vector<float> all_gradients(const Outcome& outcome) {
  return Outcome{.last = {gradients_of(outcome)}}.weights();
}

TEST_CASE("GPT-2's logits and scores are Hugging Face's", "[gpt2]") {
  const Fixture expected("gpt2");
  Experiment experiment = one_step();
  experiment.sampling = {.batch_size = GENERATE(2, 5),
                         .epochs = 0,
                         .evaluations = {{"val", 1, experiment.size}, {"logits", 1, 3, true}}};
  Outcome outcome = run(experiment, test_devices());
  REQUIRE(std::ssize(outcome.outputs) == 3 * tiny_gpt2.context * tiny_gpt2.vocabulary);
  outcome.outputs.resize(outcome.outputs.size() / 3);
  CHECK_CLOSE(outcome.outputs, expected["logits"].values(), {5e-6});

  const Scores& scores = outcome.scores.at(0);
  const double loss = expected["losses"].values()[0];
  CHECK(scores.samples == recorded_targets);
  CHECK(scores.metrics.size() == 3);
  CHECK_CLOSE(std::vector{scores.metrics.at("loss"), scores.metrics.at("perplexity"),
                          scores.metrics.at("accuracy") * recorded_targets},
              std::vector{loss, std::exp(loss), expected["hits"].number()}, f32_rounding);
}

TEST_CASE("every gradient of GPT-2 is Hugging Face's, however the batch is cut", "[gpt2]") {
  const Outcome whole = run(one_step(), open_devices("cpu"));
  CHECK_CLOSE(digests_of(gradients_of(whole)), Fixture("gpt2")["gradients"].values(), {2e-7, 2e-6});

  Experiment experiment = one_step();
  experiment.sampling.accumulate = GENERATE(1, 2);
  experiment.training.bucket_bytes = GENERATE(1, 1 << 20);
  const Devices& all = test_devices();
  CHECK_CLOSE(all_gradients(run(experiment, all)), all_gradients(whole), {3e-7, 2e-6});
  CHECK_CLOSE(all_gradients(run(experiment, open_devices("cpu"))), all_gradients(whole),
              {3e-7, 2e-6});
}

TEST_CASE("ten AdamW steps of GPT-2 follow Hugging Face's", "[gpt2]") {
  const Fixture expected("gpt2");
  Experiment experiment = one_step();
  experiment.training.optimizer =
      AdamW{.lr = 0.01, .beta2 = 0.98, .epsilon = 1e-3, .weight_decay = 0.1};
  experiment.training.groups = {{.patterns = {"*.bias", "*.ln_*"}, .weight_decay = 0}};
  experiment.sampling.epochs = 10;
  const Outcome outcome = run(experiment, test_devices());
  CHECK_CLOSE(outcome.losses(), expected["losses"].values(), f32_rounding);
  CHECK_CLOSE(digests_of(outcome.last.weights), expected["weights"].values(), f32_rounding);
  std::string names;
  for (const auto& [name, tensor] : outcome.last.weights) names += " " + name;
  CHECK(names.substr(1) == expected["names"].text());

  CHECK(outcome.updates[0].targets == recorded_targets);
  CHECK(outcome.updates[0].accuracy == expected["hits"].number() / recorded_targets);
  CHECK(outcome.markers.back().pace.training_targets == 8 * recorded_targets);
}

TEST_CASE("GPT-2 goes on from a snapshot with the same bits", "[gpt2]") {
  Experiment experiment = one_step(with_dropout());
  experiment.training.optimizer = AdamW{};
  experiment.sampling.epochs = 2;
  const Outcome whole = run(experiment, test_devices());
  experiment.sampling.max_steps = 1;
  const Outcome first = run(experiment, test_devices());
  experiment.training.initial = first.last;
  experiment.sampling.start = first.markers.back().ticket.position;
  experiment.sampling.max_steps.reset();
  CHECK_CLOSE(run(experiment, test_devices()).weights(), whole.weights());
}

TEST_CASE("running figures weigh each step by its tokens", "[gpt2]") {
  Experiment experiment = one_step();
  experiment.sampling.batch_size = 2;
  const Outcome outcome = run(experiment, test_devices());
  std::vector<double> means{0, 0};
  for (const UpdateFigures& update : outcome.updates) {
    const double share = static_cast<double>(update.targets) / recorded_targets;
    means[0] += update.loss * share;
    means[1] += *update.accuracy * share;
  }
  const UpdateFigures& last = outcome.updates.back();
  const auto& epoch = outcome.markers.back().epoch;
  CHECK_CLOSE(std::vector{last.running_loss, *last.running_accuracy}, means, {1e-12});
  CHECK_CLOSE(std::vector{epoch.at("train_loss"), epoch.at("train_acc")}, means, {1e-12});
}

TEST_CASE("shares that are all padding add nothing, and such a step changes nothing", "[gpt2]") {
  Experiment padded = one_step(tiny_gpt2, {9, 0, 0, 0});
  padded.sampling.accumulate = 2;
  CHECK_CLOSE(all_gradients(run(padded, test_devices())),
              all_gradients(run(one_step(tiny_gpt2, {9}), open_devices("cpu"))), f32_rounding);

  Experiment empty = one_step(tiny_gpt2, {0, 0});
  empty.sampling.epochs = 2;
  empty.sampling.max_steps = 1;
  const Outcome outcome = run(empty, test_devices());
  CHECK(outcome.updates.at(0).skipped);
  CHECK(outcome.updates.at(0).loss == 0);
  CHECK_CLOSE(outcome.weights(), Outcome{.last = *empty.training.initial}.weights());
}

TEST_CASE("with dropout, GPT-2's gradient is the slope of its loss on any devices", "[gpt2]") {
  Experiment experiment = one_step(with_dropout());
  const Devices cpu = open_devices("cpu");
  const Outcome outcome = run(experiment, cpu);
  CHECK(std::abs(outcome.losses()[0] - Fixture("gpt2")["losses"].values()[0]) > 1e-3);
  CHECK_CLOSE(all_gradients(run(experiment, test_devices())), all_gradients(outcome), f32_rounding);

  constexpr float step = 1e-3F;
  const auto loss_at = [&](float distance) {
    experiment.training.initial = {tiny_gpt2_weights()};
    for (const auto& [name, tensor] : experiment.training.initial->weights) {
      const float* slope = gradients_of(outcome).at(name).as<float>();
      for (float& weight : tensor.span<float>()) weight += distance * *slope++;
    }
    return run(experiment, cpu).losses()[0];
  };
  double squares = 0;
  for (const float slope : all_gradients(outcome)) squares += slope * slope;
  CHECK_CLOSE(std::vector{(loss_at(step) - loss_at(-step)) / (2 * step)}, std::vector{squares},
              {.relative = 1e-3});
}

TEST_CASE("recomputing GPT-2's blocks changes no bit", "[gpt2]") {
  using Patterns = std::vector<std::string>;
  const Patterns frozen =
      GENERATE(Patterns{}, Patterns{"*.w?e", "*.h.0", "*.1.ln_1", "*.1.attn"},
               Patterns{"*.w?e", "*.ln_?", "*.attn", "*.c_fc", "*.c_proj.weight"});
  const auto train = [&](bool recompute) {
    Experiment experiment = one_step(with_dropout(recompute));
    experiment.training.frozen = frozen;
    experiment.sampling.accumulate = 2;
    experiment.sampling.epochs = 2;
    return run(experiment, test_devices());
  };
  const Outcome kept = train(false);
  const Outcome recomputed = train(true);
  CHECK_CLOSE(recomputed.losses(), kept.losses());
  CHECK_CLOSE(recomputed.weights(), kept.weights());
  CHECK_CLOSE(all_gradients(recomputed), all_gradients(kept));
}

TEST_CASE("freezing parts of GPT-2 leaves the other gradients as they were", "[gpt2]") {
  const Outcome whole = run(one_step(), open_devices("cpu"));
  using Patterns = std::vector<std::string>;
  Experiment experiment = one_step();
  experiment.training.frozen = GENERATE(
      Patterns{"*.wte", "*.ln_1.weight", "*.ln_2.bias", "*.c_fc.weight"},
      Patterns{"*.w?e", "*.h.0", "*.ln_?", "*.attn", "*.c_fc"}, Patterns{"*.wpe", "*.mlp"});
  const Outcome outcome = run(experiment, test_devices());
  Weights expected;
  for (const auto& [name, tensor] : gradients_of(outcome)) {
    expected[name] = gradients_of(whole).at(name);
  }
  CHECK_CLOSE(all_gradients(outcome), Outcome{.last = {expected}}.weights(), f32_rounding);
}

TEST_CASE("a recomputed segment holds nothing between forward and backward", "[gpt2]") {
  Training training;
  const Linear layer(training.model.parameters, "fc", 2, 2);
  std::vector<std::weak_ptr<int>> held;
  const auto segment = [&](Tape& tape, const Value& input) {
    const Value x = layer(tape, input);
    const auto kept = std::make_shared<int>();
    held.push_back(kept);
    return tape.record(x.tensor, {x}, {}, [x, kept](Tape& back, const Tensor& gradient) {
      back.add_gradient(x, gradient);
    });
  };
  training.model.forward = [&](Tape& tape, const Value& x) { return tape.recompute(x, segment); };
  const auto device = open_devices("cpu")[0];
  detail::Replica replica(device, training);
  replica.store().load({});
  const Tensor zeros = host_tensor({1, 2});
  replica.begin_step();
  replica.forward({zeros, {zeros.data, {1}, DType::i32}}, 1);
  CHECK(held.at(0).expired());
  replica.backward();
  device->synchronize();
  CHECK(held.size() == 2);
}

TEST_CASE("GPT-2 in 16 bits stays near the CPU's steps", "[gpt2]") {
  Experiment experiment = one_step();
  experiment.sampling.epochs = 3;
  const Outcome exact = run(experiment, open_devices("cpu"));
  const DType real = experiment.training.real = GENERATE(DType::bf16, DType::f16);
  // With the default loss scale, which would overflow if gradients were divided by the samples.
  const Outcome outcome = run(experiment, test_devices());
  const double epsilon = real == DType::bf16 ? 0x1p-8 : 0x1p-11;
  CHECK(std::ranges::none_of(outcome.updates, &UpdateFigures::skipped));
  CHECK_CLOSE(outcome.losses(), exact.losses(), {.relative = epsilon});
  CHECK_CLOSE(outcome.weights(), exact.weights(), {.absolute = epsilon});
  CHECK(outcome.losses() != exact.losses());
}

TEST_CASE("GPT-2's steps allocate nothing and build no plan", "[gpt2]") {
  const bool is_lean = GENERATE(false, true);
  Experiment experiment = one_step(with_dropout(is_lean));
  if (is_lean) experiment.training.real = DType::bf16;
  experiment.sampling.batch_size = 4;
  experiment.sampling.accumulate = 2;
  experiment.sampling.evaluation_batch_size = 3;
  experiment.sampling.evaluations = {{"val", 1, experiment.size}};
  check_steps_are_prepared(experiment, open_test_devices());
}

}  // namespace
}  // namespace millrace::testing
