// Runs that are stopped, signalled or killed, through the real program.

#include <csignal>
#include <random>
#include <thread>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <unistd.h>

#include <millrace/models/model_state.hpp>
#include <millrace/stages/run_state.hpp>

#include "apps/tiny_runs.hpp"
#include "fixtures/closeness.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

class Stops : protected TinyRuns {
 protected:
  void check_stops(const TinyApp& app, const std::string& options = "") {
    const std::string run = app.arguments + options;
    CAPTURE(run);
    const int end = app.epoch_steps;
    for (const int steps : {end - 1, end, end + 1, (2 * end) - 1}) {
      CHECK(millrace_.train(run + up_to(steps), "run")["steps"] == steps);
    }
    check_goes_on(run);
  }

  void check_other_devices(const TinyApp& app) {
    const std::string run = app.arguments + " --sync-bn";
    CAPTURE(run);
    millrace_.train(run + up_to(4) + " --save-every 2 --keep 0 --devices cpu:2", "whole");
    const std::vector<double> losses = millrace_.losses("whole");
    for (const std::string machine : {"cpu:3", "cpu --threads 1"}) {
      millrace_.train(run + up_to(4) + " --resume whole/checkpoints/step-2.h5 --devices " + machine,
                      machine);
      CHECK_CLOSE(millrace_.losses(machine, 2), std::vector{losses[2], losses[3]},
                  {.relative = 1e-4});
    }
  }

  /// The disk holds a save, so every queue fills up to the sampler.
  void check_signal(const TinyApp& app, int signal) {
    CAPTURE(app.arguments, signal);
    const std::string run = app.arguments + " --save-every 1";
    const pid_t process = start_held(run, "step-2.h5");
    millrace_.wait_until(process, [&] { return has_logged(3); });
    end_by(signal, process);
    CHECK(summary()["steps"] == saved_steps().back());
    CHECK(summary()["steps"] == millrace_.losses("run").size());
    check_goes_on(run);
  }

  void end_by(int signal, pid_t process) const {
    kill(process, signal);
    millrace_.wait_until_it_says(process, "Saving after");
    release();
    CHECK(millrace_.wait_for(process).status == 75);
    CHECK(summary()["status"] == "interrupted");
  }

  /// Kills a start at each moment of a save in turn.
  void check_kills_in_saves(const TinyApp& app, int first, int last) {
    const std::string run = app.arguments + " --save-every 1 --keep 1";
    millrace_.train(run + up_to(app.epoch_steps - 1), "run");
    for (int moment = first; moment <= last; ++moment) {
      CAPTURE(run, moment);
      set_disk({"DISK_KILL=" + std::to_string(moment)});
      const Exit exit = millrace_.wait_for(start(run));
      REQUIRE(exit.status == 128 + SIGKILL);
      CHECK_THAT(exit.err, !ContainsSubstring("damaged") && !ContainsSubstring("Moved"));
    }
    check_goes_on(run);
    CHECK(saved_steps().size() == 1);
  }

  bool has_logged(int step) const {
    return std::ranges::count(millrace_.text_of("run/steps.jsonl"), '\n') >= step;
  }
  Json summary() const { return Json::parse(millrace_.text_of("run/summary.json")); }
};

TEST_CASE_METHOD(Stops, "stops around an epoch's end change no bit") {
  check_stops(GENERATE(digits_app, photos_app, text_app));
}

TEST_CASE_METHOD(Stops, "nor do they with replicas, micro-batches or fp16", "[.full]") {
  const TinyApp app = GENERATE(from_range(tiny_apps));
  check_stops(app, GENERATE(" --devices cpu:2 --accumulate 2", " --precision fp16 --threads 1"));
}

#ifdef MOCKED_BACK_END
TEST_CASE_METHOD(Stops, "nor do they on mocked GPUs", "[.full]") {
  const std::string run =
      GENERATE(digits_app, text_app).arguments + " --devices cuda:0,1 --deterministic";
  millrace_.environment = {"MILLRACE_CUDA_BACK_END=" MOCKED_BACK_END};
  millrace_.train(run + up_to(7), "whole");
  for (const int steps : {3, 5, 7}) millrace_.train(run + up_to(steps), "run");
  check_same("run", "whole");
}
#endif

TEST_CASE_METHOD(Stops, "other devices and threads go on with the same losses") {
  check_other_devices(GENERATE(photos_app, text_app));
}

TEST_CASE_METHOD(Stops, "a signal saves a run whose queues are full") {
  const auto [app, signal] = GENERATE(table<TinyApp, int>(
      {{digits_app, SIGINT}, {digits_app, SIGHUP}, {photos_app, SIGTERM}, {text_app, SIGUSR1}}));
  check_signal(app, signal);
}

TEST_CASE_METHOD(Stops, "every app takes every signal, and other devices", "[.full]") {
  const TinyApp app = GENERATE(from_range(tiny_apps));
  SECTION("signals") {
    check_signal(app, GENERATE(SIGINT, SIGTERM, SIGUSR1));
  }
  SECTION("devices") {
    check_other_devices(app);
  }
}

TEST_CASE_METHOD(Stops, "a signal waits for few steps where those are slow") {
  const std::string run = photos_app.arguments + " -b 18 --no-eval";
  // The first step is the first to read this file.
  end_by(SIGTERM, start_held(run, "/0.jpg"));
  CHECK(summary()["steps"] >= 1);
  CHECK(summary()["steps"] <= 3);
}

TEST_CASE_METHOD(Stops, "a signal does not wait for a long evaluation") {
  for (int i = 0; i < 150; ++i) {
    copy_file(millrace_ / "photos/val/=red/6.jpg",
              millrace_ / ("photos/val/sky blue/copy" + std::to_string(i) + ".jpg"));
  }
  const std::string run = photos_app.arguments + " --eval-batch-size 2";
  millrace_.train(run + up_to(1), "run");
  end_by(SIGTERM, start_held(run, "val/=red/7.jpg"));
  const auto notes = read_checkpoint_notes(millrace_ / "run/checkpoints/step-3.h5");
  CHECK(RunState::from_notes(notes).position == Position{3, 0, 18});
  check_goes_on(run);
}

TEST_CASE_METHOD(Stops, "a second Ctrl-C ends a run in mid-save, and harms nothing") {
  const std::string run = digits_app.arguments + " --save-every 1 --keep 1";
  const pid_t process = start_held(run, "step-3.h5");
  kill(process, SIGINT);
  millrace_.wait_until_it_says(process, "Saving after");
  kill(process, SIGINT);
  CHECK(millrace_.wait_for(process).status == 128 + SIGINT);
  CHECK(saved_steps() == std::vector<std::int64_t>{2});
  check_goes_on(run);
}

TEST_CASE_METHOD(Stops, "closed output does not lose the run") {
  SECTION("a pipe with no reader") {
    millrace_.prepare = [] {
      std::array<int, 2> ends{};
      if (pipe(ends.data()) != 0) _exit(126);
      close(ends[0]);
      for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) dup2(ends[1], stream);
    };
  }
  SECTION("no streams at all") {
    millrace_.prepare = [] {
      for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) close(stream);
    };
  }
  CHECK(millrace_.wait_for(start(text_app.arguments + up_to(11))).status == 0);
  CHECK(saved_steps().back() == 11);
  CHECK(millrace_.text_of("run/.lock").empty());
  millrace_.prepare = nullptr;
  check_goes_on(text_app.arguments);
}

TEST_CASE_METHOD(Stops, "a running run keeps others out of its folder, and a killed one does not") {
  const pid_t process = start_held(digits_app.arguments + " --save-every epoch", "step-8.h5");
  millrace_.check_refused("train mnist --out run", "another run is using");
  kill(process, SIGKILL);
  millrace_.wait_for(process);
  check_goes_on(digits_app.arguments);
}

TEST_CASE_METHOD(Stops, "--resume can be repeated if it was killed before its first save") {
  millrace_.train(digits_app.arguments + up_to(6), "first");
  const pid_t process = start_held("mnist --resume first --save-every 1", "step-7.h5");
  kill(process, SIGKILL);
  millrace_.wait_for(process);
  REQUIRE(exists(millrace_ / "run/best.h5"));
  millrace_.train("mnist --resume first" + up_to(8), "run");
  CHECK(millrace_.losses("run", 6).size() == 2);
}

TEST_CASE_METHOD(Stops, "SIGKILL at each moment of a save loses nothing") {
  check_kills_in_saves(digits_app, 4, 17);
}

TEST_CASE_METHOD(Stops, "in no app does SIGKILL in a save lose anything", "[.full]") {
  check_kills_in_saves(GENERATE(from_range(tiny_apps)), 1, 25);
}

TEST_CASE_METHOD(Stops, "a run resumes after SIGKILL at 50 random moments", "[.full]") {
  const std::string run = GENERATE(from_range(tiny_apps)).arguments + " --save-every 1 --keep 1";
  millrace_.train(run + up_to(1), "run");
  millrace_.environment.clear();
  std::mt19937 random(1);
  for (int i = 0; i < 50; ++i) {
    CAPTURE(run, i);
    const pid_t process = start(run);
    if (i % 5 != 0) millrace_.wait_until_it_says(process, "Resuming after");
    // It only spreads the moments; any moment must do.
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 150'000));
    kill(process, SIGKILL);
    const Exit exit = millrace_.wait_for(process);
    REQUIRE(exit.status == 128 + SIGKILL);
    CHECK_THAT(exit.err, !ContainsSubstring("damaged") && !ContainsSubstring("Moved"));
  }
  check_goes_on(run);
}

TEST_CASE_METHOD(Stops, "a killed pack leaves nothing, or nothing that the next does not remove") {
  const bool needs_names = GENERATE(false, true);
  Words settings{"DISK_HOLD=train/sky blue/3.jpg"};
  if (needs_names) settings.emplace_back("DISK_NAMED=1");
  set_disk(settings);
  const pid_t process = millrace_.start("pack -d photos --to a.h5");
  millrace_.wait_until(process, [&] { return exists(millrace_ / "held"); });
  kill(process, SIGKILL);
  millrace_.wait_for(process);
  if (needs_names) CHECK(temporary_files().size() == 1);
  for (const std::string& name : temporary_files()) CHECK(name.starts_with(".a.h5.partial-"));
  release();
  CHECK(millrace_("pack -d photos --to a.h5 --json").json()["train"] == 18);
  CHECK(temporary_files().empty());
}

}  // namespace
}  // namespace millrace::testing
