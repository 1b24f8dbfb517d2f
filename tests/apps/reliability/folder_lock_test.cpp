// One run to a folder, also where flock fails or holds only within a host.

#include <cerrno>
#include <csignal>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <sys/wait.h>

#include "apps/reliability/folder_state.hpp"
#include "apps/tiny_runs.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

class Leases : protected TinyRuns {
 protected:
  static Words on(const std::string& host, int flock_error) {
    return {"DISK_HOST=" + host, "DISK_LOCKS=" + std::to_string(flock_error)};
  }

  /// It waits for `release` in the save of step 3.
  pid_t start_holder(Words settings) {
    settings.emplace_back("DISK_HOLD=step-3.h5");
    set_disk(settings);
    const pid_t process = start(run_);
    millrace_.wait_until(process, [&] { return exists(millrace_ / "held"); });
    return process;
  }

  void take_over(Words settings) {
    settings.emplace_back("DISK_HURRY=1");
    set_disk(settings);
    millrace_.train(run_ + up_to(30), "run");
    CHECK_THAT(millrace_.text_of("stderr"), ContainsSubstring("if that lasts 60 s"));
  }

  const std::string run_ = digits_app.arguments + " --save-every 1";
};

TEST_CASE_METHOD(Leases, "without flock a run keeps others out, and once killed does not") {
  const auto [host, error] = GENERATE(table<std::string, int>({{"a", ENOSYS}, {"b", 0}}));
  const pid_t holder = start_holder(on("a", error));
  set_disk(on(host, error));
  const Exit second = millrace_("train mnist --out run");
  CHECK(second.status == 2);
  CHECK_THAT(second.err, ContainsSubstring("another run is using"));

  // Not even its parent has noticed its end.
  kill(holder, SIGKILL);
  siginfo_t ended{};
  waitid(P_PID, holder, &ended, WEXITED | WNOWAIT);
  set_disk(on("a", error));
  millrace_.train(run_ + up_to(30), "run");
  CHECK_THAT(millrace_.text_of("stderr"), !ContainsSubstring("silent"));
  millrace_.wait_for(holder);
  check_goes_on(run_);
}

TEST_CASE_METHOD(Leases, "a run that was killed on another host is taken over after its lease") {
  // The last is a server that keeps the lock of a crashed host.
  const int error = GENERATE(ENOLCK, 0, EWOULDBLOCK);
  const pid_t holder = start_holder(on("a", 0));
  kill(holder, SIGKILL);
  millrace_.wait_for(holder);
  take_over(on("b", error));
  for (const auto& [name, hash] : folder_state(millrace_ / "run")) {
    CHECK_FALSE(name.starts_with(".lease"));
  }
  check_goes_on(run_);
}

TEST_CASE_METHOD(Leases, "a suspended run that has lost its lease writes no more") {
  const pid_t holder = start_holder(on("a", EOPNOTSUPP));
  kill(holder, SIGSTOP);
  waitpid(holder, nullptr, WUNTRACED);
  take_over(on("b", EOPNOTSUPP));
  const auto before = folder_state(millrace_ / "run");
  release();
  kill(holder, SIGCONT);
  const Exit exit = millrace_.wait_for(holder);
  CHECK(exit.status == 1);
  CHECK_THAT(exit.err, ContainsSubstring("this run has lost"));
  CHECK(folder_state(millrace_ / "run") == before);
  check_goes_on(run_);
}

TEST_CASE_METHOD(Leases, "of runs that start together without flock, one gets the folder") {
  create_directory(millrace_ / "run");
  std::vector<pid_t> runs;
  for (const char* host : {"a", "a", "b", "c"}) {
    Words settings = on(host, ENOSYS);
    settings.emplace_back("DISK_HOLD=step-3.h5");
    set_disk(settings);
    runs.push_back(start(run_ + up_to(4)));
  }
  for (int i = 0; i < 3; ++i) {
    int status = 0;
    REQUIRE(std::erase(runs, wait(&status)) == 1);
    CHECK(WEXITSTATUS(status) == 2);
  }
  release();
  CHECK(millrace_.wait_for(runs.at(0)).status == 0);
  check_goes_on(run_);
}

}  // namespace
}  // namespace millrace::testing
