// Signals that come before there is anything to save, and under mpirun. The program is held at the
// spot and never released, so it ends by the signal or not at all.

#include <csignal>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <fmt/format.h>
#include <unistd.h>

#include "apps/launcher.hpp"
#include "apps/tiny_runs.hpp"
#include "datasets/loopback_server.hpp"

namespace millrace::testing {
namespace {

class EarlySignals : protected TinyRuns {
 protected:
  EarlySignals() {
    for (const char* name : {"a", "b"}) write_text(millrace_ / "books" / name += ".txt", rhyme);
  }

  void wait_until_held(pid_t process) const {
    millrace_.wait_until(process, [&] { return exists(millrace_ / "held"); });
  }

  void check_stopped(pid_t process, const std::string& when) const {
    millrace_.wait_until_it_says(process, "stopped by a signal " + when);
    const Exit exit = millrace_.wait_for(process);
    CAPTURE(exit.err);
    CHECK(exit.status == 75);
    CHECK(errors_in(exit).size() == 1);
    CHECK(temporary_files().empty());
    for (const auto& file : std::filesystem::recursive_directory_iterator(millrace_ / ".")) {
      CHECK(file.path().filename() != ".claim");
    }
    CHECK_FALSE(exists(millrace_ / "run"));
  }

  static std::string two_ranks(const std::string& wrapper, const std::string& arguments) {
    return "-n 2 " + wrapper + " millrace train --devices cpu --out run " + arguments;
  }
};

TEST_CASE_METHOD(EarlySignals, "a signal ends a download with 75") {
  const int signal = GENERATE(SIGTERM, SIGINT, SIGUSR1, SIGHUP);
  LoopbackServer server;
  server.serve("/", {.body = std::string(100'000, 'x'), .held = true});
  millrace_.environment = {"MILLRACE_OFFLINE=0", "MILLRACE_MIRROR=" + server.url()};
  const pid_t process = start("mnist");
  server.wait_for_requests(1);
  kill(process, signal);
  check_stopped(process, "before training began");
  server.release();
}

TEST_CASE_METHOD(EarlySignals, "a signal ends indexing with 75") {
  const std::string command = GENERATE("train --out run", "inspect");
  write_text(millrace_ / "labels.csv", "file,label\ntrain/=red/0.jpg,red\n");
  // The disk holds nothing until something is printed.
  millrace_.prepare = [] {
    if (::write(STDERR_FILENO, "\n", 1) != 1) _exit(126);
  };
  set_disk({"DISK_HOLD=labels.csv"});
  const pid_t process = millrace_.start(command + " imagenet -d photos --labels labels.csv");
  wait_until_held(process);
  kill(process, SIGTERM);
  check_stopped(process, command == "inspect" ? "before it was done" : "before training began");
}

TEST_CASE_METHOD(EarlySignals, "a signal ends tokenizing and packing with 75, and leaves no file") {
  const auto [command, held] = GENERATE(
      table<std::string, std::string>({{"train --out run gpt2 -d rhyme.txt", "rhyme.txt"},
                                       {"tokenize -d books --to made --tokenizer char", "b.txt"},
                                       {"pack -d photos --to made", "train/sky blue/3.jpg"}}));
  CAPTURE(command);
  set_disk({"DISK_HOLD=" + held, "DISK_NAMED=1"});
  const pid_t process = millrace_.start(command);
  wait_until_held(process);
  // Unfinished tokens are no temporary file: they stay for the next start.
  CHECK(temporary_files().size() == (command.starts_with("pack") ? 1 : 0));
  kill(process, SIGTERM);
  check_stopped(process, "before");
  CHECK_FALSE(exists(millrace_ / "made"));
}

TEST_CASE_METHOD(EarlySignals, "a signal while ranks load ends all with 75", "[ranks]") {
  const Launcher mpirun(millrace_);
  set_disk({"DISK_HOLD=b.txt"});
  const pid_t job = mpirun.start({two_ranks("", "gpt2 -d books")});
  wait_until_held(job);
  SECTION("to one that waits") {
    kill(ranks_of(millrace_).at(1), SIGHUP);
  }
  SECTION("to all") {
    kill(job, SIGUSR1);
  }
  check_stopped(job, "before training began");
}

TEST_CASE_METHOD(EarlySignals, "a signal ends ranks that cannot meet with 75", "[ranks][.full]") {
  const Launcher mpirun(millrace_);
  const pid_t job = mpirun.start({"-n 1 millrace train mnist --out run", "-n 1 sleep 1000"});
  millrace_.wait_until(job, [&] {
    const std::vector<pid_t> ranks = ranks_of(millrace_);
    return !ranks.empty() &&
           read_text(fmt::format("/proc/{}/maps", ranks[0])).find("libmpi") != std::string::npos;
  });
  kill(ranks_of(millrace_).at(0), SIGHUP);
  check_stopped(job, "before training began");
}

TEST_CASE_METHOD(EarlySignals, "under mpirun SIGHUP saves the run, unless nohup ignores it",
                 "[ranks]") {
  const bool has_nohup = GENERATE(false, true);
  const Launcher mpirun(millrace_);
  set_disk({"DISK_HOLD=step-2.h5"});
  const std::string run = digits_app.arguments + " --save-every 2";
  const pid_t job =
      mpirun.start({has_nohup ? two_ranks("nohup", run + up_to(9)) : two_ranks("", run)});
  wait_until_held(job);
  const pid_t leader = ranks_of(millrace_).at(0);
  const std::string status = read_text(fmt::format("/proc/{}/status", leader));
  const auto ignored = std::stoull(status.substr(status.find("SigIgn:") + 7), nullptr, 16);
  CHECK(((ignored >> (SIGHUP - 1)) & 1) == has_nohup);
  kill(leader, SIGHUP);
  if (!has_nohup) millrace_.wait_until_it_says(job, "Saving after");
  release();
  CHECK(millrace_.wait_for(job).status == (has_nohup ? 0 : 75));
  CHECK(saved_steps().back() == std::ssize(millrace_.losses("run")));
}

}  // namespace
}  // namespace millrace::testing
