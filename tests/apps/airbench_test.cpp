// `cifar --recipe airbench`, through the real program.

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/models/safetensors.hpp>

#include "apps/tiny_runs.hpp"
#include "fixtures/closeness.hpp"

namespace millrace::testing {
namespace {

const std::string tiny_airbench = "cifar -d photos --recipe airbench --width 4 -b 6";

TEST_CASE_METHOD(TinyRuns, "airbench resumes with the same bits, on the device or the host") {
  const Json summary = millrace_.train(tiny_airbench + " --monitor val_loss", "whole");
  CHECK(summary["steps"] == 24);
  CHECK(summary["stages"][1]["name"] == "batch");
  millrace_.train(tiny_airbench + " --monitor val_loss --cache 1M" + up_to(7), "cut");
  CHECK(millrace_.train("cifar", "cut")["stages"][1]["name"] == "read");
  check_same("whole", "cut");
}

TEST_CASE_METHOD(TinyRuns, "a saved airbench is scored on six views, and each epoch on one") {
  const Json summary = millrace_.train(tiny_airbench + " --precision fp32", "a");
  const auto scores = [&](const std::string& more) {
    return millrace_("eval cifar -d photos --devices cpu -b 12 --json --from " + more).json();
  };
  CHECK(scores("a") == summary["val"]);
  CHECK(scores("a --views 6") == summary["val"]);
  const Json plain = millrace_.train(tiny_airbench + " --precision fp32 --views 1", "b")["val"];
  CHECK(plain["loss"] != summary["val"]["loss"]);
  CHECK(scores("a --views 1") == plain);
  CHECK(millrace_.text_of("a/log.csv") == millrace_.text_of("b/log.csv"));

  REQUIRE(millrace_("export --from a --to a.safetensors").status == 0);
  CHECK(scores("a.safetensors") == summary["val"]);
  WeightFile file = read_safetensors(millrace_ / "a.safetensors");
  const auto filters = file.weights.at("whiten.weight").span<float>();
  CHECK(filters[5] == -filters[5 + 144]);
  CHECK(file.weights.at("layers.2.norm1.weight").span<float>()[0] == 1);
  file.metadata.clear();
  file.weights["head.weight"] = file.weights.extract("fc.weight").mapped();  // its author's name
  write_safetensors(millrace_ / "bare.safetensors", file);
  CHECK(scores("bare.safetensors")["loss"] == summary["val"]["loss"]);
  CHECK(millrace_.train("cifar -d photos -b 6 -e 1 --init a", "c")["steps"] == 3);
}

TEST_CASE_METHOD(TinyRuns, "airbench refuses what it cannot follow, and skips what it may") {
  const std::string train = "train " + tiny_airbench;
  millrace_.check_refused(train + " --model resnet18", "its own network");
  millrace_.check_refused(train + " --image-size 128", "9 to 96");
  millrace_.check_refused(train + " --flip 0", "--flip-mode random");
  millrace_.check_refused(train + " --layers 2", "is for a ViT");
  millrace_.check_refused("train imagenet -d photos --model airbench",
                          "train cifar --recipe airbench");

  millrace_.check_refused(train + " --aug-repeats 4", "one image in a batch");
  millrace_.check_refused("train cifar -d photos -b 1 --mixup 1", "at least 2");
  CHECK(millrace_("profile " + tiny_airbench + " --until decode --max-steps 3").status == 0);

  const std::string bad = "photos/train/grün/0.jpg";
  write_text(millrace_ / bad, millrace_.text_of(bad).substr(0, 100));
  const Exit failed = millrace_(train + " --out a");
  CHECK(failed.status != 0);
  CHECK_THAT(failed.err, Catch::Matchers::ContainsSubstring("grün/0.jpg") &&
                             Catch::Matchers::ContainsSubstring("--on-bad-sample skip"));
  CHECK(millrace_.train(tiny_airbench + " -e 1 --on-bad-sample skip", "b")["skipped"].size() == 1);
}

// Chance is 0.1. The whole run is in docs/reference/performance.md.
TEST_CASE("a narrow airbench learns CIFAR-10 in two epochs, also at the whole set's batch") {
  const std::string run =
      "cifar --recipe airbench --width 8 -e 2 -d " + test_data("cifar10-subset").string();
  const Json fitted = Program{}.train(run, "a");
  CHECK(fitted["steps"] == 50);
  CHECK(fitted["val"]["accuracy"] > 0.5);
  CHECK(Program{}.train(run + " -b 2000", "a")["val"]["accuracy"] > 0.3);
}

}  // namespace
}  // namespace millrace::testing
