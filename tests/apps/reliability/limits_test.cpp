// Models that do not fit, and threads and memory that run out.

#include "apps/reliability/limits.hpp"

#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "apps/tiny_runs.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

class Limits : protected TinyRuns {
 protected:
  void check_unfilled(const Exit& exit, const std::string& text) const {
    CHECK(exit.status == 1);
    CHECK_THAT(exit.err, ContainsSubstring("the model does not fit in memory") &&
                             ContainsSubstring(text) && ContainsSubstring("smaller model"));
    CHECK(exit.peak_bytes < 100 << 20);
    CHECK_FALSE(exists(millrace_ / "runs"));
  }
};

TEST_CASE_METHOD(Limits, "a model that cannot fit is refused before anything is filled") {
  skip_if_sanitized();
  const std::string ulimit = "ulimit -v 2000000";
  for (const std::string model :
       {"train gpt2 -d rhyme.txt --context 16 --model xl",
        "profile gpt2 -d rhyme.txt --context 16 --layers 1024 --width 65536 --heads 8",
        "train mnist -d digits --val-split 20 --hidden 20000,20000",
        "train imagenet -d photos --width 512"}) {
    CAPTURE(model);
    check_unfilled(run_after(millrace_, ulimit, model + " --devices cpu"), "ulimit -v (1.91G)");
  }
}

TEST_CASE_METHOD(Limits, "a model must fit the container with all its replicas") {
  skip_if_sanitized();
  // With Adam a replica takes 16 bytes a parameter, and two snapshots take 24.
  const std::string train =
      "train mnist -d digits --val-split 20 --recipe adam --hidden 2000,1000 --max-steps 1 "
      "--no-eval";
  check_unfilled(run_with_memory(millrace_, 300, train + " --devices cpu:8"),
                 "needs 519M (437M for 8 replicas' state, 82M for saving checkpoints");
  CHECK(run_with_memory(millrace_, 300, train + " --devices cpu").status == 0);
}

TEST_CASE_METHOD(Limits, "simulated devices take no host memory for weights") {
  skip_if_sanitized();
  // The weights alone would take 340 MB, and the container would not hold the snapshots.
  const Exit exit = run_with_memory(
      millrace_, 1000,
      "profile gpt2 -d rhyme.txt --context 16 --model small --devices sim:2 --sim-step-ms 1 "
      "--max-steps 3");
  CAPTURE(exit.err);
  CHECK(exit.status == 0);
  CHECK(exit.peak_bytes < 100 << 20);
}

TEST_CASE_METHOD(Limits, "whichever thread cannot start, the status is 1 and the limit is named") {
  const std::string command =
      GENERATE("train mnist -d digits --val-split 20 --devices cpu:2 --threads 3 --max-steps 2",
               "profile gpt2 -d rhyme.txt --context 16 --devices sim:1 --threads 4 --max-steps 2 "
               "--sim-step-ms 1 --concurrency read=6 --delay readback=1");
  int most = 0;
  for (;; ++most) {
    millrace_.environment = {"LD_PRELOAD=" FEW_THREADS, "ASAN_OPTIONS=verify_asan_link_order=0",
                             "MOST_THREADS=" + std::to_string(most)};
    const Exit exit = millrace_(command + " --out run" + std::to_string(most));
    if (exit.status == 0) break;
    CAPTURE(command, most, exit.err);
    REQUIRE(exit.status == 1);
    REQUIRE(most < 100);
    CHECK_THAT(exit.err, ContainsSubstring("millrace: cannot start a thread") &&
                             ContainsSubstring("ulimit -u"));
  }
  CHECK(most >= 4);
}

TEST_CASE_METHOD(Limits, "a thread that cannot start in a container names its pids.max") {
  millrace_.environment = {"LD_PRELOAD=" FEW_THREADS, "ASAN_OPTIONS=verify_asan_link_order=0",
                           "MOST_THREADS=1"};
  const Exit exit = run_in_group(millrace_, {{"pids.max", "2"}, {"pids/pids.max", "2"}},
                                 "train mnist -d digits --val-split 20 --devices cpu");
  CHECK(exit.status == 1);
  CHECK_THAT(exit.err, ContainsSubstring("raise the job's or container's pids.max (2)"));
}

TEST_CASE_METHOD(Limits, "a thread whose stack passes ulimit -v names that limit") {
  skip_if_sanitized();
  const Exit exit = run_after(millrace_, "ulimit -v 1000000 && ulimit -S -s 8192",
                              "train mnist -d digits --val-split 20 --devices cpu:200");
  CHECK(exit.status == 1);
  CHECK_THAT(exit.err, ContainsSubstring("cannot start a thread") &&
                           ContainsSubstring("raise ulimit -v (977M)"));
}

TEST_CASE_METHOD(Limits, "a small run with many threads fits a small ulimit -v") {
  skip_if_sanitized();
  const Exit exit = run_after(millrace_, "ulimit -v 1000000 && ulimit -S -s 8192",
                              "train " + tiny_imagenet + " --devices cpu --threads 16 -e 3 --json");
  CHECK(exit.json()["status"] == "finished");
}

TEST_CASE_METHOD(Limits, "memory that runs out in mid-run gives status 1, and no bad sample") {
  skip_if_sanitized();
  // A progressive header for 9,000 by 9,000 pixels, whose coefficients take over 200 MB.
  std::vector<std::byte> bytes = encode_jpeg(photo(0, 0), 90);
  std::string jpeg(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  const std::size_t frame = jpeg.find("\xff\xc0");
  jpeg.replace(frame + 5, 4, "\x23\x28\x23\x28")[frame + 1] = '\xc2';
  const std::size_t scan = jpeg.find("\xff\xda");
  jpeg[scan + 12] = 0;  // only the first coefficient
  write_text(millrace_ / "photos/train/sky blue/2.jpg", jpeg);
  const Exit exit =
      run_after(millrace_, "ulimit -d 150000",
                "train " + tiny_imagenet + " --devices cpu --threads 1 -e 1 --on-bad-sample skip");
  CHECK(exit.status == 1);
  CHECK_THAT(exit.err, ContainsSubstring("out of host memory; raise ulimit -d (146M)"));
}

TEST_CASE_METHOD(Limits, "the threads keep to a container's CPU quota") {
  std::map<std::string, std::string> files{{"cpu.max", "100000 100000"}};
  for (const std::string folder : {"", "cpu/", "cpu,cpuacct/"}) {
    files[folder + "cpu.cfs_quota_us"] = files[folder + "cpu.cfs_period_us"] = "100000";
  }
  const Exit exit = run_in_group(
      millrace_, files, "train mnist -d digits --val-split 20 --devices cpu --max-steps 1");
  CHECK(exit.status == 0);
  CHECK_THAT(exit.err, ContainsSubstring("within 1 thread,") && !ContainsSubstring(" threads"));
}

}  // namespace
}  // namespace millrace::testing
