// Recorded steps against eager ones, on devices that can record.

#include <algorithm>
#include <atomic>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/base/notice.hpp>
#include <millrace/devices/backend/services.hpp>
#include <millrace/models/resnet.hpp>
#include <millrace/stages/run_state.hpp>

#include "devices/support/test_devices.hpp"
#include "fixtures/closeness.hpp"
#include "models/tiny_gpt2.hpp"
#include "stages/convnets.hpp"

namespace millrace::testing {
namespace {

struct Recordable {
  Recordable() {
    if (!devices[0]->services().can_record()) SKIP("these devices launch every op");
  }

  Devices devices = test_devices();
};

/// Runs it, and checks that the model's host code runs in its steps exactly if `is_eager`.
Outcome run_watched(Experiment experiment, const Devices& devices, bool is_eager) {
  struct Watch {
    std::function<void()> start;  // the last stage's, so after the recording
    void operator()(const Step& /*step*/) const {}
  };
  std::atomic<int> calls = 0;
  Model& model = experiment.training.model;
  model.forward = [&calls, forward = model.forward](Tape& tape, const Value& input) {
    ++calls;
    return forward(tape, input);
  };
  experiment.extend = [&](const Flow<Step>& steps) {
    steps.sink("watch", Watch{[&] { calls = 0; }});
  };
  Outcome outcome = run(experiment, devices);
  CHECK((calls > 0) == is_eager);
  return outcome;
}

Outcome run_eagerly(Experiment experiment, const Devices& devices) {
  experiment.training.replays = false;
  return run_watched(experiment, devices, true);
}

void check_same_bits(const Outcome& outcome, const Outcome& expected) {
  CHECK_CLOSE(outcome.losses(), expected.losses());
  CHECK_CLOSE(outcome.weights(), expected.weights());
  CHECK(outcome.scores.back().metrics == expected.scores.back().metrics);
}

// Batches of 7 divide among no replicas, and the last one leaves some of them without a sample.
Experiment changing_steps() {
  Experiment experiment = clusters(15, 7, 2);
  experiment.training.optimizer = Adam{.lr = 0.01};
  experiment.training.schedule = WarmupCosine{.warmup = 2, .unit = ScheduleUnit::step};
  experiment.sampling.evaluations = {{"val", 1, 9}};
  return experiment;
}

TEST_CASE_METHOD(Recordable, "replayed steps have the bits of eager ones", "[training][replay]") {
  Experiment experiment = changing_steps();
  SECTION("updates in parts") {
    experiment.training.reduce_type = DType::bf16;
  }
  SECTION("micro-batches and clipping") {
    experiment.sampling.accumulate = 3;
    experiment.training.clip_norm = 0.5;
  }
  SECTION("a loss scale that falls and rises") {
    experiment.training.real = DType::f16;
    experiment.training.loss_scaling = {.initial = 0x1p19F, .growth_interval = 1};
  }
  const Outcome eager = run_eagerly(experiment, devices);
  check_same_bits(run_watched(experiment, devices, false), eager);
  if (experiment.training.real != DType::f16) return;
  CHECK(std::ranges::any_of(eager.updates, &UpdateFigures::skipped));
  CHECK_FALSE(std::ranges::all_of(eager.updates, &UpdateFigures::skipped));
}

TEST_CASE_METHOD(Recordable, "replayed steps go on from an eager run's state", "[replay]") {
  Experiment experiment = changing_steps();
  const Outcome unbroken = run_eagerly(experiment, devices);
  experiment.sampling.max_steps = 2;
  experiment.training.initial = run_eagerly(experiment, devices).last;
  experiment.sampling.max_steps.reset();
  experiment.sampling.start = RunState::from_notes(experiment.training.initial->notes).position;
  CHECK_CLOSE(run_watched(experiment, devices, false).weights(), unbroken.weights());
}

TEST_CASE_METHOD(Recordable, "a replayed ResNet erases, drops out and shares statistics anew",
                 "[replay]") {
  devices = open_test_devices({.deterministic = true});
  Experiment experiment = recorded_convnet("basic");
  experiment.training.initial.reset();
  experiment.training.shares_statistics = GENERATE(false, true);
  experiment.training.bucket_bytes = 20'000;
  experiment.training.model = resnet(
      {.classes = 7, .width = 4, .dropout = 0.2F, .input = {.erasing = {.probability = 0.7F}}});
  experiment.size = 4;
  experiment.sampling = {.batch_size = 3, .evaluations = {{"val", 1, 2}}};
  check_same_bits(run_watched(experiment, devices, false), run_eagerly(experiment, devices));
}

TEST_CASE_METHOD(Recordable, "a replayed GPT-2 drops out anew, also when it recomputes",
                 "[replay]") {
  devices = open_test_devices({.deterministic = true});
  Gpt2Options options = tiny_gpt2;
  options.dropout = 0.25F;
  options.recompute = GENERATE(false, true);
  const auto example = [](const Ticket& /*ticket*/, std::int64_t row) {
    const auto ids = tiny_gpt2_tokens(1, row, tiny_gpt2.context + 1);
    return Example{{ids.begin(), ids.end() - 1}, {ids.begin() + 1, ids.end()}};
  };
  const Experiment experiment{
      .training = {.model = gpt2(options),
                   .optimizer = AdamW{},
                   .real = DType::bf16,
                   .bucket_bytes = 8192},
      .size = 5,
      .example = example,
      .sampling = {.batch_size = 4, .accumulate = 2, .evaluations = {{"val", 1, 2}}}};
  check_same_bits(run_watched(experiment, devices, false), run_eagerly(experiment, devices));
}

TEST_CASE_METHOD(Recordable, "a model that waits for its device runs eagerly, after one warning",
                 "[replay]") {
  Experiment experiment = changing_steps();
  const Outcome expected = run_eagerly(experiment, devices);
  Model& model = experiment.training.model;
  model.forward = [forward = model.forward](Tape& tape, const Value& input) {
    Value output = forward(tape, input);
    tape.stream().synchronize();
    return output;
  };
  std::vector<std::string> notices;
  NoticeHandler before = set_notice_handler([&](const auto& text) { notices.push_back(text); });
  CHECK_NOTHROW(check_same_bits(run_watched(experiment, devices, true), expected));
  set_notice_handler(std::move(before));
  REQUIRE(notices.size() == 1);
  CHECK_THAT(notices[0], Catch::Matchers::ContainsSubstring("could not record its steps"));
}

}  // namespace
}  // namespace millrace::testing
