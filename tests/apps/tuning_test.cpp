// The options that change how fast batches arrive, and nothing else.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "apps/tiny_runs.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

TEST_CASE_METHOD(TinyRuns, "tuning changes no result, and a run prints its limits", "[tuning]") {
  const std::string run = photos_app.arguments + up_to(4);
  millrace_.train(run + " --memory-budget 64M", "tuned");
  CHECK_THAT(millrace_.text_of("stderr"), ContainsSubstring("and 64M for queues and buffers"));
  millrace_.train(run + " --no-tune --concurrency read=7 --concurrency decode=1 --prefetch 2",
                  "by_hand");
  CHECK_THAT(millrace_.text_of("stderr"), ContainsSubstring("stays untuned"));
  check_same("tuned", "by_hand");
}

TEST_CASE_METHOD(TinyRuns, "data on the devices gives the bits of data on the host", "[tuning]") {
  const std::string app =
      GENERATE(digits_app.arguments, cifar_app.arguments + " --augment none --erase 0.5",
               cifar_app.arguments + " --augment none --flip-mode alternate --padding-mode reflect",
               std::string("regression -b 300 --accumulate 4 --val-split 0.1 --monitor val_loss"));
  const std::string run = app + " --devices cpu:3" + up_to(7);
  millrace_.train(run, "host");
  millrace_.train(run + " --data-on-device" + up_to(2), "device");
  const Json summary = millrace_.train(run, "device");
  CHECK(summary["stages"][1]["name"] == "batch");
  check_same("host", "device");
}

TEST_CASE_METHOD(TinyRuns, "tuning options that cannot hold are refused", "[tuning]") {
  const std::string digits = "train " + digits_app.arguments;
  millrace_.check_refused(digits + " --concurrency decode", "as read=32");
  millrace_.check_refused(digits + " --concurrency blur=2", "blur");
  millrace_.check_refused(digits + " --memory-budget 1K", "raise --memory-budget");
  millrace_.check_refused("train " + cifar_app.arguments + " --data-on-device", "--augment none");
  millrace_.check_refused("train " + text_app.arguments + " --data-on-device",
                          "--data-on-device does not apply to the gpt2 app");
}

}  // namespace
}  // namespace millrace::testing
