// The real program, when a file, a GPU or the process itself stands still.

#include <csignal>
#include <map>
#include <thread>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <fmt/format.h>
#include <sys/wait.h>

#include "apps/tiny_runs.hpp"
#include "support/trap.hpp"

namespace millrace::testing {
namespace {

/// Their disk never syncs, since a real one that is busy can outlast a short time-out.
class Hangs : protected TinyRuns {
 protected:
  Hangs() { millrace_.write_digits("digits", 40); }

  /// Trains into "whole", and returns a time-out that is safe for such a run.
  std::chrono::milliseconds train_whole(const std::string& arguments) const {
    return timeout_to_outlast([&] { millrace_.train(arguments, "whole"); });
  }

  static std::string command(const std::string& arguments, std::chrono::milliseconds timeout) {
    return fmt::format("train --devices cpu {} --out run --timeout {}s", arguments,
                       std::chrono::duration<double>(timeout).count());
  }

  /// Checks that the run in "run" has failed in good order, and returns its error.
  std::string error_of(const Exit& exit) const {
    CAPTURE(exit.err);
    REQUIRE(exit.status == 1);
    const Json summary = Json::parse(millrace_.text_of("run/summary.json"));
    CHECK(summary["status"] == "failed");
    std::string error = summary["error"];
    CHECK_THAT(exit.err, Catch::Matchers::EndsWith("millrace: " + error + "\n"));
    return error;
  }

  /// Checks that "run" goes on to the same losses as "whole", and removes it.
  void check_resumes(const std::string& arguments) const {
    const Exit resumed = millrace_(command(arguments, std::chrono::minutes(10)));
    CHECK_THAT(resumed.err, Catch::Matchers::ContainsSubstring("Resuming after step"));
    CHECK(resumed.status == 0);
    CHECK(millrace_.losses("run") == millrace_.losses("whole"));
    remove_all(millrace_ / "run");
  }

  const std::string mnist_ = "mnist -d digits --recipe adam --val-split 8 -b 8";
};

TEST_CASE_METHOD(Hangs, "--timeout takes a time, seconds or 0", "[hangs]") {
  for (const std::string good : {"0", "90", "1.5h", "1e30s"}) {
    CHECK(millrace_("graph mnist --devices cpu --timeout " + good).status == 0);
  }
  for (const std::string bad : {"soon", "-1s", "5d", "nan", "s"}) {
    millrace_.check_refused("train mnist -d digits --timeout=" + bad, "--timeout must be a time");
  }
}

class CpuHangs : public Hangs {
 protected:
  CpuHangs() { std::filesystem::copy_file(PLUGIN_FOLDER "/faults.so", millrace_ / "faults.so"); }

  /// Lets a run on two replicas meet each fault after its fifth step, and resumes that.
  void check_faults(const std::string& arguments, const Words& faults) {
    const std::string reason = " made no progress within the time-out of [0-9.]+ s";
    const std::string pass = R"(forward_backward(\[1\])?, step 6)";
    const std::map<std::string, std::string> errors{
        {"throw", pass + " on cpu:1: broken"},
        {"thread", pass + ": the thread that issues cpu:1's work" + reason},
        {"op", "readback, step 6: cpu:1" + reason},
        {"read", R"(read, item \d+:)" + reason},
        {"test", R"(read, item \d+:)" + reason}};
    const std::string run = arguments + " --devices cpu:2 --plugin faults.so --save-every 5";
    const auto timeout = train_whole(run);
    for (const std::string& fault : faults) {
      CAPTURE(run, fault);
      set_disk({"FAULT=" + fault});
      CHECK_THAT(error_of(millrace_(command(run, timeout))),
                 Catch::Matchers::Matches(errors.at(fault)));
      CHECK(Json::parse(millrace_.text_of("run/summary.json"))["steps"] >= 5);
      set_disk({});
      check_resumes(run);
    }
  }
};

TEST_CASE_METHOD(CpuHangs, "a stuck thread does not keep the program from ending", "[hangs]") {
  // So many steps that reading cannot be done by the fifth.
  check_faults(mnist_ + " -e 30 --no-eval", {"op", "read"});
}

TEST_CASE_METHOD(CpuHangs, "the final evaluation has the time-out too", "[hangs]") {
  check_faults(mnist_, {"test"});
}

TEST_CASE_METHOD(CpuHangs, "slow work that moves on is no hang", "[hangs]") {
  const std::string run = mnist_ + " -b 32 -e 6 --no-eval --save-every 9 --devices cpu:2";
  const auto timeout = train_whole(run);
  // One chunk's reading, one pass and the save each have 16 pauses or more.
  const std::string pause = "PAUSE=" + std::to_string(timeout.count() / 12);
  set_disk({"FAULT=slow", pause, "DISK_" + pause});
  const Exit exit = millrace_(command(run + " --plugin faults.so", timeout));
  CAPTURE(exit.err);
  CHECK(exit.status == 0);
  CHECK(millrace_.losses("run") == millrace_.losses("whole"));
}

TEST_CASE_METHOD(CpuHangs, "profile has the time-out too", "[hangs]") {
  const auto timeout = train_whole(mnist_);
  set_disk({"FAULT=op"});
  const Exit exit = millrace_(
      fmt::format("profile {} --devices cpu:2 --plugin faults.so --max-steps 9 --timeout {}",
                  mnist_, std::chrono::duration<double>(timeout).count()));
  CHECK(exit.status == 1);
  CHECK_THAT(exit.err, Catch::Matchers::ContainsSubstring("step 6: cpu:1 made no progress"));
}

TEST_CASE_METHOD(CpuHangs, "every fault of a replica ends every app's run", "[hangs][.full]") {
  const std::string app =
      GENERATE_REF(mnist_, tiny_gpt2, tiny_imagenet, tiny_imagenet + " --sync-bn");
  check_faults(app + " -e 4 --no-eval", {"throw", "thread", "op"});
}

TEST_CASE_METHOD(Hangs, "time spent suspended does not count towards --timeout", "[hangs]") {
  const auto timeout = train_whole(mnist_ + " -e 2");
  const pid_t process = millrace_.start(command(mnist_ + " -e 1000000", timeout));
  millrace_.wait_until(process, [&] { return !saved_steps().empty(); });
  kill(process, SIGSTOP);
  REQUIRE(waitpid(process, nullptr, WUNTRACED) == process);
  std::this_thread::sleep_for(2 * timeout);
  kill(process, SIGTERM);
  kill(process, SIGCONT);
  CHECK(millrace_.wait_for(process).status == 75);
}

#ifdef MOCKED_BACK_END

class GpuHangs : public Hangs {
 protected:
  /// Lets the second of two GPUs meet each fault two thirds into a run, and resumes that.
  void check_faults(const std::string& app, const Words& faults) {
    const std::string arguments =
        app + " --devices cuda:0,1 --deterministic --no-eval -e 4 --max-steps 9 --save-every 1";
    const Words healthy{"MILLRACE_CUDA_BACK_END=" MOCKED_BACK_END,
                        "MILLRACE_DOUBLES_COUNTERS=counters.json"};
    set_disk(healthy);
    const auto timeout = train_whole(arguments);
    const Json whole = counters();

    for (const std::string& fault : faults) {
      CAPTURE(app, fault);
      const bool is_collective = fault.ends_with("ncclAllReduce");
      const char* on_stream = fault.ends_with("cudaGraphLaunch") ? "graph_launches" : "launches";
      const int calls_of_both = whole[is_collective ? "collectives" : on_stream];
      millrace_.environment.push_back(
          fmt::format("MILLRACE_DOUBLES_FAULTS={}:1:{}", fault, calls_of_both * 3 / 8));
      remove(millrace_ / "counters.json");
      const std::string error = error_of(millrace_(command(arguments, timeout)));
      CHECK_THAT(error,
                 Catch::Matchers::Matches(R"([a-z_]+(\[\d\])?, (after )?step \d.*cuda:1.*)"));
      // No GPU can be told from its peers inside a collective that all have joined.
      if (fault != "stall:ncclAllReduce") CHECK(error.find("cuda:0") == std::string::npos);
      if (fault.starts_with("stall")) CHECK(error.find("made no progress") != std::string::npos);
      // With a kernel that never ends, the program exits before the mocks write their counters.
      if (is_collective || !fault.starts_with("stall")) CHECK(counters()["aborts"] == 2);

      set_disk(healthy);
      check_resumes(arguments);
    }
  }

  Json counters() const { return Json::parse(millrace_.text_of("counters.json")); }

  static Words every_fault_of(const std::string& launch) {
    Words faults;
    for (const std::string effect : {"stall:", "crash:", "error:"}) {
      faults.insert(faults.end(), {effect + launch, effect + "ncclAllReduce"});
    }
    return faults;
  }
};

TEST_CASE_METHOD(GpuHangs, "a GPU that stalls or fails is named, and the run resumes", "[hangs]") {
  check_faults(mnist_, {"stall:cudaGraphLaunch", "stall:ncclAllReduce", "crash:ncclAllReduce"});
}

TEST_CASE_METHOD(GpuHangs, "every fault of a GPU ends every app's run", "[hangs][.full]") {
  const std::string app =
      GENERATE_REF(mnist_, tiny_gpt2, tiny_imagenet, tiny_imagenet + " --sync-bn");
  SECTION("replayed") {
    check_faults(app, every_fault_of("cudaGraphLaunch"));
  }
  SECTION("op by op") {
    check_faults(app + " --no-cuda-graphs", every_fault_of("cudaLaunchKernel"));
  }
}

#endif

}  // namespace
}  // namespace millrace::testing
