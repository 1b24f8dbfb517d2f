#include "apps/program.hpp"

#include <algorithm>
#include <csignal>
#include <sstream>
#include <thread>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <millrace/datasets/drawn_digits.hpp>

#include "datasets/helpers.hpp"

namespace millrace::testing {
namespace {

std::vector<char*> pointers_to(Words& words) {
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  return pointers;
}

}  // namespace

Json Exit::json() const {
  CAPTURE(err);
  REQUIRE(status == 0);
  return Json::parse(out);
}

pid_t Program::start(const std::string& command, const Words& more) const {
  Words words{path};
  std::istringstream split(command);
  for (std::string word; split >> word;) words.push_back(word);
  words.insert(words.end(), more.begin(), more.end());
  return spawn(std::move(words));
}

pid_t Program::spawn(Words words) const {
  Words variables = environment;
  variables.insert(variables.end(),
                   {"MILLRACE_OFFLINE=1", "MILLRACE_CACHE=" + (folder_ / "cache").string()});
  const std::vector<char*> arguments = pointers_to(words);
  const std::vector<char*> settings = pointers_to(variables);
  cpu_set_t one_cpu{};
  CPU_SET(sched_getcpu(), &one_cpu);

  write_text(folder_ / "stderr", "");
  const pid_t process = fork();
  if (process != 0) return process;
  if (has_one_cpu && sched_setaffinity(0, sizeof one_cpu, &one_cpu) != 0) _exit(126);
  std::signal(SIGHUP, SIG_DFL);  // the tests themselves may run under nohup
  if (chdir(folder_.path().c_str()) != 0) _exit(126);
  dup2(creat("stdout", 0600), STDOUT_FILENO);
  dup2(creat("stderr", 0600), STDERR_FILENO);
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // a failed test leaves nothing running
  if (prepare != nullptr) prepare();
  execve(arguments[0], arguments.data(), settings.data());
  _exit(127);
}

Exit Program::wait_for(pid_t process) const {
  int status = 0;
  rusage usage{};
  REQUIRE(wait4(process, &status, 0, &usage) == process);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), text_of("stdout"),
          text_of("stderr"), usage.ru_maxrss * 1024};
}

void Program::wait_until(pid_t process, const std::function<bool()>& holds) const {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(3);
  while (true) {
    if (std::chrono::steady_clock::now() > deadline) kill(process, SIGKILL);
    siginfo_t ended{};
    waitid(P_PID, process, &ended, WEXITED | WNOHANG | WNOWAIT);
    if (holds()) return;
    if (ended.si_pid != 0) FAIL("the program has ended: " << text_of("stderr"));
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

void Program::wait_until_it_says(pid_t process, const std::string& text) const {
  wait_until(process, [&] { return text_of("stderr").find(text) != std::string::npos; });
}

Exit Program::operator()(const std::string& command, const Words& more) const {
  return wait_for(start(command, more));
}

Json Program::train(const std::string& arguments, const std::string& out) const {
  CAPTURE(arguments);
  // A later --devices wins, and a machine with a GPU runs the same tests as one without.
  Json summary = (*this)("train --devices cpu --json " + arguments, {"--out", out}).json();
  CHECK(summary == Json::parse(text_of(out + "/summary.json")));
  return summary;
}

void Program::check_refused(const std::string& command, const std::string& text) const {
  const Exit exit = (*this)(command);
  CAPTURE(command, exit.err);
  CHECK(exit.status == 2);
  CHECK(exit.out.empty());
  CHECK(std::ranges::count(exit.err, '\n') == 1);
  CHECK_THAT(exit.err, Catch::Matchers::ContainsSubstring(text));
  CHECK_FALSE(exists(folder_ / "runs"));
}

std::vector<double> Program::losses(const std::string& out, int resumed_at) const {
  std::istringstream lines(text_of(out + "/steps.jsonl"));
  std::vector<double> losses;
  for (std::string line; std::getline(lines, line);) {
    const Json step = Json::parse(line);
    losses.push_back(step.at("loss"));
    if (step.at("step") != resumed_at + losses.size()) FAIL("out of turn: " << line);
  }
  return losses;
}

void Program::write_digits(const std::string& folder, int count) const {
  static const auto digits = drawn_digits(Split::test);
  const auto write = [&](const std::string& prefix, std::uint32_t first, std::uint32_t size) {
    std::string pixels;
    std::string labels;
    for (std::uint32_t i = first; i < first + size; ++i) {
      pixels += bytes_of(digits->get(i));
      labels += static_cast<char>(digits->get(i).label);
    }
    write_text(folder_ / folder / (prefix + "-images-idx3-ubyte"), idx({size, 28, 28}, pixels));
    write_text(folder_ / folder / (prefix + "-labels-idx1-ubyte"), idx({size}, labels));
  };
  write("t10k", 0, 100);
  write("train", 100, count);
}

}  // namespace millrace::testing
