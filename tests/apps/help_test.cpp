// Each app has its own options, in the help and in config files.

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/apps/train.hpp>

#include "apps/program.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

TEST_CASE("an app's help has only its options, with its recipe's defaults and an example") {
  const Program millrace;
  CHECK_THAT(millrace("train mnist --help").out,
             ContainsSubstring("hidden layers [64, 64]") && ContainsSubstring("[rmsprop]") &&
                 !ContainsSubstring("--flip") && !ContainsSubstring("--tokenizer") &&
                 !ContainsSubstring("--decimal"));
  CHECK_THAT(millrace("train mnist --recipe adam -h").out, ContainsSubstring("[0.0002]"));
  CHECK_THAT(millrace("train cifar --help").out,
             ContainsSubstring("--crop-padding") && !ContainsSubstring("--min-crop-area"));
  CHECK_THAT(millrace("eval gpt2 --help").out,
             ContainsSubstring("--context") && !ContainsSubstring("--epochs"));
  for (const App& app : prebuilt_apps()) {
    CHECK_THAT(millrace("--help").out, ContainsSubstring(app.about));
    CHECK_THAT(millrace("train --help " + app.name).out,
               ContainsSubstring("millrace train " + app.name + " " + app.example));
  }
}

TEST_CASE("another app's option is refused wherever it comes from, unless it changes nothing") {
  const Program millrace;
  write_text(millrace / "flip.toml", "flip = 0.5\n");
  millrace.check_refused("graph mnist --config flip.toml", "--flip does not apply to the mnist");
  millrace.check_refused("eval mnist --from . --context 8", "--context does not apply");
  TrainOptions options = recipe("regression");
  options.hidden = {8};
  CHECK_THROWS_WITH(train(options), "--hidden does not apply to the regression app");

  // A config.toml of version 0.1.0 has every app's options, and any seed as a number.
  write_text(millrace / "old.toml",
             "app = \"mnist\"\ndecimal = \"auto\"\ndialogues = false\nmodel = \"mlp\"\n"
             "lr = 1e-04\nseed = 18446744073709551615\n");
  CHECK(millrace("graph mnist --config old.toml").status == 0);
}

TEST_CASE("a config file that is not TOML is refused with its line") {
  const Program millrace;
  write_text(millrace / "bare.toml", "epochs = 1\r\ndevices = cpu\r\n");
  millrace.check_refused("graph mnist --config bare.toml", "text in quotes");
  millrace.check_refused("graph mnist --config bare.toml", "line 2");
  write_text(millrace / "both.toml", "lr = 0.1\nlearning_rate = 0.2\n");
  millrace.check_refused("graph mnist --config both.toml", "'lr' must have one value");
}

}  // namespace
}  // namespace millrace::testing
