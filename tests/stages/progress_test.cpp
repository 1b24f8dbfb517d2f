#include <catch2/catch_test_macros.hpp>

#include <millrace/stages/progress.hpp>

namespace millrace::testing {
namespace {

std::string shown_with(int columns) {
  std::string shown;
  ProgressDisplay display(
      {"cuda:0", "cuda:1"}, [&](const std::string& text) { shown += text; },
      [=] { return columns; });
  Step step{.ticket = {.phase = Phase::train,
                       .epoch = 1,
                       .position = {100},
                       .total_steps = 400,
                       .total_epochs = 4},
            .update = UpdateFigures{.loss = 0.25},
            .pace = {25, 100, 20, 6400, 6400, {24, 10}}};
  display(step);
  display(step);  // too soon to be shown
  step.update.reset();
  step.ticket.phase = Phase::marker;
  step.ticket.ends_epoch = step.is_best = true;
  step.epoch = {{"train_loss", 0.5}, {"val_acc", 0.75}};
  display(step);
  return shown;
}

const std::string epoch_line =
    "epoch 1/4  train_loss 0.5000  val_acc 0.7500  320/s  1:15 left  busy cuda:0 96% cuda:1 40%  "
    "(best)\n";

TEST_CASE("away from a terminal, progress is plain lines") {
  CHECK(shown_with(0) ==
        "epoch 1/4  step 100/400  loss 0.25  320/s  1:15 left  busy cuda:0 96% cuda:1 40%\n" +
            epoch_line);
}

TEST_CASE("a long first step shows no loss before it has one") {
  std::string shown;
  ProgressDisplay display(
      {"cpu:0"}, [&](const std::string& text) { shown += text; }, [] { return 0; });
  display({.ticket = {.phase = Phase::train,
                      .epoch = 1,
                      .position = {1},
                      .total_steps = 9,
                      .total_epochs = 3},
           .pace = {11}});
  CHECK(shown == "epoch 1/3  step 1/9  starting  busy\n");
}

TEST_CASE("on a terminal, a bar that fits is drawn, and cleared for an epoch's line") {
  CHECK(shown_with(72) ==
        "\repoch 1/4 [====             ] loss 0.25  320/s  1:15 left  busy 96% 40%\x1b[K\r\x1b[K" +
            epoch_line);
  CHECK(shown_with(20).find("\x1b[K") == 20);
}

}  // namespace
}  // namespace millrace::testing
