// The examples whose targets are masks and labels, through every command.

#include <algorithm>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "apps/program.hpp"
#include "fixtures/closeness.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

TEST_CASE("the U-Net example learns its masks, and predicts them") {
  Program unet;
  unet.path = UNET;
  const Json val = unet.train("--monitor val_iou", "run")["val"];
  CHECK(val["iou"] > 0.9);
  CHECK(val["samples"] == 64 * 24 * 24);
  CHECK(val["per_class"][2]["iou"] > 0.85);
  CHECK_THAT(unet("eval --from run").out, ContainsSubstring("(36864 pixels)"));
  unet.check_refused("eval --from run --mistakes page.html", "need one class for each sample");

  write_text(unet / "new.txt", "1000 1001 1002 1003 1004 1005 1006 1007 1008\n");
  std::vector<std::int64_t> squares;
  for (const Json& predicted : unet("predict --from run new.txt --json").json()) {
    const std::vector<int> mask = predicted["mask"]["values"];
    squares.push_back(std::ranges::count(mask, 2));
    CHECK(predicted["mask"]["shape"] == Json{24, 24});
    CHECK(predicted["label"] == "background");
    CHECK(predicted["probabilities"][2] == static_cast<double>(squares.back()) / (24 * 24));
  }
  std::ranges::sort(squares);
  CHECK(squares.at(4) == 8 * 8);
  CHECK_THAT(unet("predict --from run new.txt").out, ContainsSubstring("%) of its pixels\n"));
}

TEST_CASE("the multi-label example learns from both inputs, and predicts sigmoids") {
  Program weather;
  weather.path = MULTI_LABEL;
  const Json summary = weather.train("--monitor val_f1", "run");
  CHECK(summary["val"]["f1"] > 0.95);
  CHECK(summary["val"]["per_class"][3]["class"] == "snow");
  CHECK(summary["dataset"]["class_counts"].empty());
  CHECK(weather("eval --from run --devices cpu:3 --json").json()["f1"] == summary["val"]["f1"]);

  write_text(weather / "new.txt", "0.8 -0.7 0.9\n-0.8 0.5 0\n");
  const Json predicted = weather("predict --from run new.txt --json").json();
  Words labels = predicted[0]["labels"];
  std::ranges::sort(labels);
  CHECK(labels == Words{"cloudy", "snow", "windy"});
  CHECK_CLOSE(predicted[0]["probabilities"].get<std::vector<double>>(), std::vector{1, 1, 0, 1},
              {.absolute = 0.05});
  CHECK(predicted[1]["labels"].empty());

  write_text(weather / "huge.txt", "0 3e38 3e38\n0 -3e38 3e38\n");
  for (const char* command :
       {"predict --from run huge.txt", "eval --from run -d huge.txt --split all"}) {
    const Exit exit = weather(command);
    CHECK(exit.status == 1);
    CHECK_THAT(exit.err, ContainsSubstring("NaN; look for"));
  }

  weather.check_refused("train --monitor val_youden", "val_label_accuracy");
  weather.check_refused("eval --from run --probabilities p.csv", "need one class for each sample");
}

TEST_CASE("an app with two inputs resumes, runs on replicas, and is forecast") {
  Program weather;
  weather.path = MULTI_LABEL;
  weather.train("--max-steps 20", "whole");
  weather.train("--max-steps 7", "run");
  weather.train("--max-steps 20", "run");
  CHECK(weather.losses("run") == weather.losses("whole"));
  weather.train("--max-steps 20 --devices cpu:3 --accumulate 2", "three");
  CHECK_CLOSE(weather.losses("three"), weather.losses("whole"), {.relative = 1e-5});

  const Json profile =
      weather("profile --devices sim:2 --batch-size 100 --prefetch 64 --max-steps 9 --json").json();
  CHECK(profile["steps"] == 9);
  constexpr int of_sample = 64 + (2 * 4) + 4 + 8;  // the sky, the sensors, the labels and the key
  // One more is what the captured graphs read.
  CHECK(profile["memory"]["device_parts"]["batches"] == (64 + 1) * 50 * of_sample);
}

#ifdef MOCKED_BACK_END
TEST_CASE("the examples of masks and labels train on mocked GPUs as on the CPU") {
  Program example;
  example.path = GENERATE(UNET, MULTI_LABEL);
  example.environment = {"MILLRACE_CUDA_BACK_END=" MOCKED_BACK_END};
  write_text(example / "few.txt", "0 1 0\n1 0 1\n1 1 0\n0 0 1\n1 1 1\n0 0 0\n");
  const std::string run =
      "-d few.txt --val-split 2 --batch-size 3 --max-steps 2 --optimizer sgd --precision fp32";
  example.train(run + " --devices cpu:2", "cpu");
  example.train(run + " --devices cuda:0,1 --deterministic", "cuda");
  CHECK_CLOSE(example.losses("cuda"), example.losses("cpu"), {.relative = 1e-4});
}
#endif

}  // namespace
}  // namespace millrace::testing
