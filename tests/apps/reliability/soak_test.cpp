#include <algorithm>
#include <csignal>
#include <fstream>
#include <span>
#include <thread>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <sys/wait.h>
#include <unistd.h>

#include "apps/tiny_runs.hpp"

namespace millrace::testing {
namespace {

namespace fs = std::filesystem;

struct Usage {
  std::int64_t log_bytes = 0;  // stands for the steps so far
  std::int64_t resident_bytes = 0, threads = 0, files = 0;
};

std::int64_t entries_in(const fs::path& folder) {
  std::error_code gone;
  std::int64_t count = 0;
  for (fs::directory_iterator entry(folder, gone); !gone && entry != end(entry);
       entry.increment(gone)) {
    ++count;
  }
  return count;
}

std::vector<Usage> usage_until_exit(pid_t process, const fs::path& log) {
  const fs::path facts = "/proc/" + std::to_string(process);
  std::vector<Usage> samples;
  for (siginfo_t exit{};
       waitid(P_PID, process, &exit, WEXITED | WNOHANG | WNOWAIT) == 0 && exit.si_pid == 0;) {
    std::int64_t mapped_pages = 0;
    std::int64_t resident_pages = 0;
    std::ifstream(facts / "statm") >> mapped_pages >> resident_pages;
    samples.push_back({exists(log) ? static_cast<std::int64_t>(file_size(log)) : 0,
                       resident_pages * getpagesize(), entries_in(facts / "task"),
                       entries_in(facts / "fd")});
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return samples;
}

/// The median over one tenth of the steps, since a save holds a file and some memory for a moment.
std::int64_t typical(std::span<const Usage> samples, int tenth, std::int64_t Usage::* figure) {
  std::vector<std::int64_t> values;
  for (const Usage& usage : samples) {
    if (usage.log_bytes * 10 / samples.back().log_bytes == tenth) values.push_back(usage.*figure);
  }
  REQUIRE_FALSE(values.empty());
  std::ranges::sort(values);
  return values[values.size() / 2];
}

TEST_CASE_METHOD(TinyRuns, "memory, threads and files stay flat over 100,000 steps",
                 "[soak][.full]") {
  // Every epoch ends with an evaluation.
  const std::string app =
      GENERATE("mnist -d digits --recipe adam --val-split 20 -b 2 --devices cpu:2",
               "gpt2 -d rhyme.txt --layers 1 --heads 1 --width 8 --context 4 -b 2 --devices cpu:2",
               "imagenet -d photos --width 1 --image-size 8 --eval-size 8 -b 2 --lr 0.001 "
               "--optimizer adam --train-eval none");
  CAPTURE(app);
  const pid_t process = start(app + endless + " --save-every 200 --json" + up_to(100'000));
  const std::vector<Usage> samples = usage_until_exit(process, millrace_ / "run/steps.jsonl");
  REQUIRE(millrace_.wait_for(process).json()["steps"] == 100'000);

  const auto growth = [&](std::int64_t Usage::* figure) {
    return typical(samples, 9, figure) - typical(samples, 2, figure);
  };
  CAPTURE(typical(samples, 2, &Usage::resident_bytes), typical(samples, 2, &Usage::threads),
          typical(samples, 2, &Usage::files));
  // One leaked allocation for each of those 70,000 steps would take over 2 MiB.
  CHECK(growth(&Usage::resident_bytes) < 2 << 20);
  CHECK(growth(&Usage::threads) <= 0);
  // A median may or may not catch a checkpoint's file open.
  CHECK(growth(&Usage::files) <= 1);
}

}  // namespace
}  // namespace millrace::testing
