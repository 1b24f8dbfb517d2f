// --ema, --mixup, --cutmix and the recipe that has them all, through the program.

#include <algorithm>
#include <cmath>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/models/model_state.hpp>
#include <millrace/models/safetensors.hpp>
#include <millrace/stages/run_state.hpp>

#include "apps/tiny_runs.hpp"
#include "fixtures/closeness.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

std::vector<float> values_of(const Weights& weights) {
  std::vector<float> all;
  for (const auto& [name, tensor] : weights) {
    std::ranges::copy(tensor.span<float>(), std::back_inserter(all));
  }
  return all;
}

class Averaged : protected TinyRuns {
 protected:
  ModelState step_of(const std::string& run, int step) const {
    return read_checkpoint(millrace_ / fmt::format("{}/checkpoints/step-{}.h5", run, step));
  }

  const std::string digits_ = "mnist -d digits --recipe adam --val-split 20 -b 10 --hidden 16";
  const std::string announced_ = "Using the averaged weights";
};

TEST_CASE_METHOD(Averaged, "the better of the weights and their average is the run's model") {
  // The average lags behind small steps, and evens out large ones.
  const bool wins = GENERATE(false, true);
  millrace_.write_digits("more", 2000);
  const std::string more = "mnist -d more --recipe adam --val-split 300 -b 5 --hidden 16";
  const Json summary = millrace_.train(
      more + " -e 1 --ema 0.999 --monitor val_loss --lr " + (wins ? "0.02" : "0.0002"), "run");
  REQUIRE(summary["evaluated_average"] == wins);
  const ModelState best = read_checkpoint(millrace_ / "run/best.h5");
  CHECK_CLOSE(std::vector{summary["val"]["loss"].get<double>()},
              std::vector{RunState::from_notes(best.notes).best.value().value}, {1e-6});
  CHECK_THAT(millrace_.text_of("run/log.csv"), ContainsSubstring(",val_ema_loss"));
  CHECK_THAT(millrace_.text_of("run/report.html"), ContainsSubstring("val_ema"));

  const Exit scored = millrace_("eval mnist --from run --split val --json");
  CHECK(scored.json() == summary["val"]);
  const Exit exported = millrace_("export --from run --to best.safetensors");
  CHECK(values_of(read_safetensors(millrace_ / "best.safetensors").weights) ==
        values_of(wins ? best.average : best.weights));
  const Exit started = millrace_("train " + more + " --init run --lr 0 --out next" + up_to(1));
  CHECK(values_of(step_of("next", 1).weights) == values_of(wins ? best.average : best.weights));
  for (const Exit& exit : {scored, exported, started}) {
    CHECK((exit.err.find(announced_) != std::string::npos) == wins);
  }
}

TEST_CASE_METHOD(Averaged, "with nothing to compare them by, the average is the model") {
  millrace_.train(text_app.arguments + " --ema 0.9 --no-eval" + up_to(3), "run");
  CHECK_THAT(millrace_("generate --from run --max-tokens 2").err, ContainsSubstring(announced_));
  CHECK(millrace_.train("mnist -d digits -e 1 --ema 0.999", "digits-run")["evaluated_average"]);
  CHECK(millrace_.train(digits_ + " --ema 0.999 --monitor val_ema_f1", "own")["evaluated_average"]);
  millrace_.check_refused("train " + digits_ + " --monitor val_ema_acc", "is not one of");
  millrace_.check_refused("train " + digits_ + " --ema 1", "--ema");
}

TEST_CASE_METHOD(Averaged, "on a new validation set, the best average is scored again") {
  millrace_.train(tiny_imagenet + " -e 9 --ema 0.999 --monitor val_ema_loss" + up_to(3), "run");
  write("photos/val/=red/new.jpg", encode_jpeg(photo(0, 9), 90));
  const Json summary = millrace_.train("imagenet" + up_to(4), "run");
  const auto best = RunState::from_notes(read_checkpoint_notes(millrace_ / "run/best.h5")).best;
  CHECK(best.value().samples == 7);
  CHECK_CLOSE(std::vector{summary["val"]["loss"].get<double>()}, std::vector{best.value().value},
              {1e-6, 1e-6});
}

TEST_CASE_METHOD(Averaged, "a resumed run may begin an average, and drop it") {
  const std::string run = digits_ + " -e 9";
  millrace_.train(run + up_to(9), "plain");
  millrace_.train(run + up_to(3), "run");
  CHECK_THAT(millrace_("train mnist --out run --ema 0.999" + up_to(4)).err,
             ContainsSubstring("starts from this step's"));
  const std::vector<float> before = values_of(step_of("run", 3).weights);
  std::vector<float> expected = values_of(step_of("run", 4).weights);
  const auto steps = millrace_.train("mnist" + up_to(4), "run")["dataset"]["splits"]["train"];
  const auto weight = static_cast<float>(10 / (9 * std::ceil(steps.get<double>() / 10)));
  for (std::size_t i = 0; i < before.size(); ++i) {
    expected[i] = std::lerp(before[i], expected[i], weight);
  }
  CHECK_CLOSE(values_of(step_of("run", 4).average), expected, {1e-6});
  CHECK_THAT(millrace_("train mnist --out run --ema 0" + up_to(9)).err,
             ContainsSubstring("is dropped"));
  CHECK(step_of("run", 9).average.empty());
  CHECK(values_of(step_of("run", 9).weights) == values_of(step_of("plain", 9).weights));
}

TEST_CASE_METHOD(Averaged,
                 "torchvision's recipe resumes with its bits, on any number of replicas") {
  write_text(millrace_ / "photos/train/=red/broken.jpg", "not an image");
  const std::string run =
      "imagenet --recipe torchvision -d photos --model resnet18 --width 4 --image-size 64 "
      "--eval-size 32 -b 14 -e 2 --lr 0.001 --on-bad-sample skip --balance loss --sync-bn "
      "--aug-repeats 2 --devices cpu:";
  millrace_.train(run + "3", "whole");
  millrace_.train(run + "3" + up_to(3), "cut");
  millrace_.train(run + "3", "cut");
  check_same("whole", "cut");
  const std::vector<float> average = values_of(step_of("whole", 4).average);
  millrace_.train(run + "1", "one");
  CHECK_CLOSE(millrace_.losses("one"), millrace_.losses("whole"), {1e-4});
  CHECK_CLOSE(values_of(step_of("one", 4).average), average, {1e-4, 1e-4});
}

TEST_CASE_METHOD(Averaged, "torchvision's recipe spares the norms, and cuts its batch to fit") {
  const std::string run =
      "imagenet --recipe torchvision -d photos --width 4 --image-size 32 --no-eval --devices "
      "cpu:2" +
      up_to(1);
  millrace_.train(run + " --weight-decay 0", "none");
  millrace_.train(run + " --weight-decay 1", "run");
  CHECK_THAT(millrace_.text_of("run/config.toml"), ContainsSubstring("accumulate = 16\n"));
  const Weights undecayed = step_of("none", 1).weights;
  for (const auto& [name, tensor] : step_of("run", 1).weights) {
    CAPTURE(name);
    const bool decays = tensor.shape.rank() > 1 || name == "fc.bias";
    CHECK(std::ranges::equal(tensor.span<float>(), undecayed.at(name).span<float>()) != decays);
  }
}

TEST_CASE_METHOD(Averaged, "data on the device is mixed and repeated as any other") {
  const std::string run =
      cifar_app.arguments + " --augment none --no-eval --devices cpu:2" + up_to(4);
  const std::string mixed = run + " --mixup 1 --cutmix 1 --aug-repeats 2";
  millrace_.train(mixed, "host");
  millrace_.train(mixed + " --data-on-device", "device");
  millrace_.train(run + " --aug-repeats 2", "unmixed");
  CHECK(millrace_.losses("host") == millrace_.losses("device"));
  CHECK(millrace_.losses("host") != millrace_.losses("unmixed"));
}

TEST_CASE_METHOD(Averaged, "a preview shows the mixing and the repeats") {
  const std::string preview = "preview cifar -d photos --count 6 --aug-repeats 2 --json --to ";
  const Json labels = millrace_(preview + "plain.png").json()["labels"];
  for (std::size_t i = 0; i < 3; ++i) CHECK(labels[i] == labels[i + 3]);
  CHECK(millrace_(preview + "mixed.png --mixup 1").json()["labels"] == labels);
  CHECK(millrace_.text_of("plain.png") != millrace_.text_of("mixed.png"));
}

}  // namespace
}  // namespace millrace::testing
