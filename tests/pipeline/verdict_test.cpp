#include <algorithm>
#include <cmath>

#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <fmt/format.h>
#include <sched.h>

#include <millrace/pipeline/detail/core_meter.hpp>
#include <millrace/pipeline/graph.hpp>
#include <millrace/training/verdict.hpp>
#include <millrace/training/verdict/cost_model.hpp>

#include "pipeline/helpers.hpp"
#include "support/files.hpp"

namespace millrace::testing {
namespace {

using Catch::Approx;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinRel;

/// Ten seconds of 100 steps on two devices, in which no stage has much to do.
struct Recorded : GraphReport {
  Recorded()
      : GraphReport{
            .seconds = 10, .threads = 4, .cores = {4, 0, 4}, .rate = 1000, .unit = "samples"} {
    add("sample", {});
    add("decode", {"sample"});
    add("blur", {"decode"});
    for (const std::string i : {"[0]", "[1]"}) {
      add("prefetch" + i, {"blur"}, StageRole::copies);
      add("forward_backward" + i, {"prefetch" + i}, StageRole::computes);
      stages.back().feedback = {"optimizer_step"};
    }
    add("all_reduce", {"forward_backward[0]", "forward_backward[1]"}, StageRole::reduces);
    add("optimizer_step", {"all_reduce"});
    add("readback", {"optimizer_step"}, StageRole::reads_back);
    add("checkpoint", {"readback"});
    add("plot", {"readback"});
    find("optimizer_step")->is_async = find("checkpoint")->is_async = true;
    find("decode")->is_parallel = true;
    find("decode")->concurrency = 4;
    find("readback")->busy = 0.99;
  }

  void add(const std::string& name, std::vector<std::string> inputs,
           StageRole role = StageRole::none) {
    stages.push_back({.name = name,
                      .busy = 0.01,
                      .inputs = std::move(inputs),
                      .is_async = role != StageRole::none,
                      .role = role});
  }

  /// Keeps the stage busy on its cores.
  StageReport& work(const std::string& name, double busy) {
    StageReport& stage = *find(name);
    stage.busy = busy;
    stage.cores = stage.is_async ? 0 : busy * stage.concurrency;
    return stage;
  }

  /// 0 if the verdict has no such cure.
  double rate_of(const std::string& text) const {
    const auto cure = std::ranges::find(verdict.cures, text, &Cure::text);
    return cure == verdict.cures.end() ? 0 : cure->predicted_rate.value();
  }

  Verdict with(const DeviceReport& device,
               const std::optional<DeviceReport>& second = std::nullopt) {
    devices = {device, second.value_or(device)};
    for (std::size_t i = 0; i < devices.size(); ++i) {
      devices[i].name = "cuda:" + std::to_string(i);
      if (devices[i].seconds == 0) devices[i].seconds = 10;
      devices[i].steps = 100;
    }
    return verdict = judge(*this);
  }
};

TEST_CASE_METHOD(Recorded, "idle time is traced to the stage behind it", "[verdict]") {
  const auto [name, part] = GENERATE(table<std::string, double DeviceReport::*>({
      {"sample", &DeviceReport::input},
      {"decode", &DeviceReport::input},
      {"blur", &DeviceReport::input},
      {"prefetch[1]", &DeviceReport::input},
      {"prefetch[1]", &DeviceReport::launch},
      {"forward_backward[1]", &DeviceReport::launch},
      {"all_reduce", &DeviceReport::launch},
      {"optimizer_step", &DeviceReport::launch},
      {"readback", &DeviceReport::output},
      {"plot", &DeviceReport::output},
      {"plot", &DeviceReport::checkpoint},
      {"checkpoint", &DeviceReport::checkpoint},
  }));
  CAPTURE(name);
  work(name, 0.95);
  DeviceReport device{.compute = 0.25};
  device.*part = 0.75;
  CHECK(with(device).bottleneck == name);
  CHECK_THAT(verdict.predicted_rate.value(), WithinRel(4000.0));
  CHECK_THAT(verdict.cause, ContainsSubstring("75%"));
}

TEST_CASE_METHOD(Recorded, "a slow store is told from slow decoding", "[verdict]") {
  stages.insert(stages.begin() + 1, {.name = "read", .items = 100, .inputs = {"sample"}});
  find("decode")->inputs = {"read"};
  StageReport& read = *find("read");
  read.is_parallel = read.may_wait = read.is_aside = true;
  read.seconds.mean = 0.1;
  read.store = {.bytes_per_sample = 100e3, .is_remote = true, .bytes = 1 << 30};
  const bool is_store = GENERATE(false, true);
  work("decode", is_store ? 0.2 : 0.95);
  read.busy = is_store ? 0.95 : 0.1;
  read.on_core = 0.01;
  read.store.waiting_seconds = is_store ? 9 : 1;
  read.store.bytes_per_second = is_store ? 100e6 : 2.5e9;

  CHECK(with({.compute = 0.25, .input = 0.75}).bottleneck == (is_store ? "read" : "decode"));
  CHECK(verdict.bandwidth_to_feed == Approx(400e6));
  CHECK(verdict.remarks.back() == fmt::format("Feeding the devices at full speed takes about 400 "
                                              "MB/s from the store; it gave {} while it was asked.",
                                              is_store ? "100 MB/s" : "2.5 GB/s"));
  CHECK((rate_of("Read the shards from a local disk, or from a faster store") > 0) == is_store);
  if (!is_store) return;
  CHECK_THAT(verdict.cause, ContainsSubstring("read waits for the store, which delivers 100 MB/s, "
                                              "while decode is busy 20% of the time"));
  CHECK_THAT(rate_of("Set --shard-cache to 1.25G, so that only the first epoch waits"),
             WithinRel(4000.0));
  CHECK(verdict.cures.size() == 2);
}

TEST_CASE_METHOD(Recorded, "input that crowds a CPU's model out is named", "[verdict]") {
  work("decode", 0.9);
  CHECK(with({.compute = 0.95, .input = 0.05}).bottleneck == "forward_backward[0]");
  CHECK(with({.compute = 0.95, .input = 0.05, .is_host = true}).bottleneck == "decode");
}

TEST_CASE_METHOD(Recorded, "a writer that keeps up is not blamed for slow reading", "[verdict]") {
  find("checkpoint")->busy = 0.4;
  CHECK(with({.compute = 0.4, .checkpoint = 0.1, .output = 0.5}).bottleneck == "readback");
}

TEST_CASE_METHOD(Recorded, "each cure has its own gain, up to the next limit", "[verdict]") {
  StageReport& decode = work("decode", 1);
  decode.cures = {{.text = "Halve", .speed_up = 2},
                  {.text = "Barely", .speed_up = 1.01},
                  {.text = "Skip", .changes_results = true}};
  work("blur", 0.4);
  work("sample", 0);
  cores = {.usable = 8, .used = 4.4, .available = 8};
  threads = 5;
  CHECK(with({.compute = 0.25, .input = 0.75}).bottleneck == "decode");
  CHECK(rate_of("Halve") == Approx(2000));
  CHECK(rate_of("Skip") == Approx(2500));
  CHECK(rate_of("Use 8 threads") == Approx(1000 * 8 / 4.4).epsilon(0.01));
  CHECK(rate_of("Barely") == 0);
  CHECK(verdict.predicted_rate.value() == Approx(2500));
  CHECK(verdict.cures.at(0).text == "Give the run 20 cores, and as many threads");
  CHECK(verdict.cures.at(1).text == "Skip");
  CHECK_THAT(to_text(*this),
             ContainsSubstring("Skip: about 2500 samples/s; this changes the results.\n") &&
                 ContainsSubstring("Halve: about 2000 samples/s.\n"));
  // Only an app has flags.
  CHECK_THAT(to_text(*this), !ContainsSubstring("--"));
}

TEST_CASE_METHOD(Recorded, "a stage gets no more concurrency than the run has threads for",
                 "[verdict]") {
  StageReport& decode = *find("decode");
  decode.concurrency = 1;
  work("decode", 1);
  with({.compute = 0.1, .input = 0.9});
  CHECK(rate_of("Let decode work on 4 items at once") == Approx(4000).epsilon(0.02));
  decode.on_core = decode.cores = 0.1;
  with({.compute = 0.1, .input = 0.9});
  CHECK(rate_of("Let decode work on 4 items at once") > 0);
  decode.may_wait = true;
  with({.compute = 0.1, .input = 0.9});
  CHECK(rate_of("Let decode work on 5 items at once") == Approx(5000));
}

TEST_CASE_METHOD(Recorded, "the cores needed do not depend on the threads, or on other work",
                 "[verdict]") {
  // A sample takes the same CPU time, whether or not its thread has to queue for a core.
  const auto [lanes, granted] = GENERATE(table<int, double>({{1, 1}, {4, 4}, {16, 4}, {4, 2.5}}));
  find("decode")->concurrency = threads = lanes;
  work("sample", 0);
  work("blur", 0);
  work("decode", 1).cores = granted;
  cores = {.usable = 4, .used = granted, .available = lanes == 1 ? 4 : granted};
  const double busy = granted / 10;
  CHECK(with({.compute = busy, .input = 1 - busy}).cores_to_feed.value() == Approx(10));
  CHECK((verdict.shortage == CoreShortage::contended) == (granted == 2.5));
}

TEST_CASE_METHOD(Recorded, "no cure is faster than the devices", "[verdict]") {
  // The kernel's counts are coarse, and may leave less than the stages took.
  cores = {.usable = 4, .used = 3.6, .available = 3.6};
  work("decode", 1).cures = {{"Skip"}};
  with({.compute = 0.25, .input = 0.75});
  CHECK(rate_of("Skip") == Approx(4000));
}

TEST_CASE_METHOD(Recorded, "a model that lacks its cores is not blamed", "[verdict]") {
  const Approx twice_the_cores(1000 * std::pow(2, 0.7));
  cores = {.usable = 4, .used = 2, .available = 2};
  with({.compute = 1, .is_host = true});
  CHECK_THAT(to_text(*this), ContainsSubstring("limited by contended cores") &&
                                 ContainsSubstring("other processes take 2.0 of the run's 4") &&
                                 !ContainsSubstring("model"));
  CHECK(rate_of("Stop the other work, or give the run cores of its own") == twice_the_cores);

  cores = {.usable = 2, .used = 2, .available = 2, .throttled = 0.9};
  with({.compute = 1, .is_host = true});
  CHECK_THAT(to_text(*this),
             ContainsSubstring("limited by throttled cores") && !ContainsSubstring("model"));
  CHECK(rate_of("Raise the container's CPU limit to 4 cores") == twice_the_cores);

  // A GPU does not need them.
  cores = {.usable = 4, .used = 0.5, .available = 0.5};
  CHECK(with({.compute = 1}).shortage == CoreShortage::none);
}

TEST_CASE_METHOD(Recorded, "busy devices are the limit, whatever works beside them", "[verdict]") {
  find("decode")->busy = find("checkpoint")->busy = 0.95;
  CHECK(with({.compute = 0.96, .input = 0.04}, {{.compute = 0.98, .input = 0.02}}).bottleneck ==
        "forward_backward[1]");
  CHECK_FALSE(verdict.predicted_rate);
  CHECK_THAT(verdict_line(*this), ContainsSubstring("1000 samples/s, 2 devices 96% to 98% busy"));
  CHECK_THAT(to_text(*this), !ContainsSubstring("too small") && !ContainsSubstring("imulated"));
  is_simulated = true;
  CHECK_THAT(verdict_line(*this), ContainsSubstring("Simulated"));

  // Unless the run goes on long after them.
  CHECK(with({.compute = 1, .seconds = 4}).bottleneck == "checkpoint");
}

TEST_CASE_METHOD(Recorded, "devices can wait for a link or for each other", "[verdict]") {
  find("all_reduce")->cures = {{.text = "Compress", .speed_up = 4}};
  CHECK(with({.compute = 0.8, .all_reduce = 0.2}).bottleneck == "all_reduce");
  CHECK(rate_of("Compress") == Approx(1000 / 0.85));
  CHECK_THAT(verdict.predicted_rate.value(), WithinRel(1250.0));
  CHECK(with({.compute = 0.8, .copy = 0.2}).bottleneck == "prefetch[0]");
  CHECK(with({.compute = 0.6, .slower_replica = 0.4}, {{.compute = 1}}).bottleneck ==
        "forward_backward[1]");
  CHECK_THAT(verdict.cause, ContainsSubstring("slower replica, mostly cuda:1"));
}

TEST_CASE_METHOD(Recorded, "only uneven replicas gain from being evened out", "[verdict]") {
  const std::string cure =
      "Even out the shares, and check that cuda:1 is neither shared nor throttled";
  with({.compute = 0.6, .slower_replica = 0.4}, {{.compute = 1}});
  CHECK(rate_of(cure) == Approx(1000 / 0.8));

  with({.compute = 0.5, .launch = 0.1, .slower_replica = 0.4},
       {{.compute = 0.51, .launch = 0.1, .slower_replica = 0.39}});
  CHECK_THAT(verdict.cause, ContainsSubstring("for each other") && !ContainsSubstring("cuda:1"));
  CHECK(rate_of(cure) == 0);
  const detail::CostModel model(*this);
  CHECK(model.rate_after({}).value() == Approx(1000));
  CHECK(model.rate_after({.batch = 2}).value() == Approx(1000 * 0.9 / (0.51 + (0.39 / 2))));
}

TEST_CASE_METHOD(Recorded, "CPU replicas share their cores with what holds them up", "[verdict]") {
  SECTION("a sink") {
    work("checkpoint", 1).cores = 0.5;
    with({.compute = 0.5, .checkpoint = 0.5, .is_host = true});
    // They computed on three of the four cores.
    CHECK(verdict.predicted_rate.value() == Approx(2000 * std::pow(4.0 / 3, 0.7)));
  }
  SECTION("issuing") {
    const auto with_half_the_steps = [&](double used) {
      cores.used = used;
      REQUIRE(with({.compute = 0.4, .launch = 0.6, .is_host = true}).limit == Limit::launch);
      return detail::CostModel(*this).rate_after({.batch = 2}).value();
    };
    CHECK(with_half_the_steps(2) == Approx(2000));
    // Of the time, 0.36 is computing with warm caches, and only the rest is halved.
    CHECK(with_half_the_steps(4) == Approx(1000 / (0.36 + (0.64 / 2))));
  }
}

TEST_CASE_METHOD(Recorded, "a share can be too small for its device", "[verdict]") {
  find("forward_backward[0]")->busy = find("all_reduce")->busy = 0.2;
  find("optimizer_step")->busy = 0.22;
  CHECK(with({.compute = 0.35, .launch = 0.45, .all_reduce = 0.2}).bottleneck ==
        "forward_backward[0]");
  CHECK_THAT(verdict.predicted_rate.value(), WithinRel(1000 / 0.55));
  CHECK_THAT(to_text(*this), ContainsSubstring("Each device's share is too small") &&
                                 ContainsSubstring("One device would be about as fast"));
}

TEST_CASE("a graph with no devices has a verdict too", "[verdict]") {
  GraphReport report{.seconds = 1, .threads = 4, .rate = 100};
  report.stages = {{.name = "load", .busy = 0.25, .cores = 0.25},
                   {.name = "store", .busy = 1, .inputs = {"load"}, .cores = 1}};
  const Verdict verdict = judge(report);
  CHECK(verdict.bottleneck == "store");
  CHECK_THAT(verdict.cures.at(0).text, ContainsSubstring("parallel"));
  CHECK(verdict.cures[0].predicted_rate.value() == Approx(4 * 100 / 1.25));
  CHECK_THAT(verdict.predicted_rate.value(), WithinRel(400.0));

  report.stages[1].busy = 0.3;
  CHECK_THAT(judge(report).cause, ContainsSubstring("No stage is near its limit"));
  CHECK(judge({}).bottleneck.empty());
}

TEST_CASE("a stage of any name gives its own advice", "[verdict]") {
  struct Store {
    static StageOptions options() { return {.cures = {{"Use a faster disk"}}}; }
    void operator()(int /*number*/) const {}
  };
  const auto same = [](int number) { return number; };
  Graph graph;
  graph.source("count", numbers(1))
      .then("checkpoint", same)
      .then("blur", same, StageOptions{.cures = {{"Blur less"}}})
      .then("sum", same, StageOptions{.role = StageRole::reduces, .cures = {{"Sum less"}}})
      .sink("store", Store{}, StageOptions{.capacity = 2});
  graph.replace("sum", same);
  GraphReport report = graph.run();
  CHECK(report.find("checkpoint")->cures.empty());
  CHECK(report.find("store")->cures.at(0).text == "Use a faster disk");
  CHECK(report.find("sum")->role == StageRole::reduces);
  CHECK(report.find("sum")->cures.empty());  // they were those of the stage that is gone
  for (StageReport& stage : report.stages)
    stage.cores = stage.busy = stage.name == "blur" ? 1 : 0.1;
  CHECK(judge(report).cures.at(0).text == "Blur less");
}

TEST_CASE("the kernel's counts tell who had the cores", "[verdict]") {
  const bool is_unified = GENERATE(true, false);
  const ScratchFolder root;
  const int core = sched_getcpu();
  write_text(
      root / "proc/stat",
      fmt::format("cpu  9 9 9 9\ncpu{} 100 7 50 900 7 7 7 50\ncpu1023 5000 0 0 0\nintr 1\n", core));
  write_text(root / "proc/self/cgroup",
             is_unified ? "0::/job\n" : "3:cpuset:/\n2:cpu,cpuacct:/job\n");
  const std::filesystem::path group =
      root / (is_unified ? "sys/fs/cgroup/job" : "sys/fs/cgroup/cpu/job");
  write_text(group.parent_path() / (is_unified ? "cpu.max" : "cpu.cfs_quota_us"),
             is_unified ? "max 100000\n" : "-1\n");
  write_text(group / (is_unified ? "cpu.max" : "cpu.cfs_quota_us"),
             is_unified ? "25000 50000\n" : "25000\n");
  if (!is_unified) write_text(group / "cpu.cfs_period_us", "50000\n");
  write_text(group / "cpu.stat", "usage_usec 1\nnr_periods 40\nnr_throttled 30\n");
  const auto counts = detail::CoreCounts::now(root / ".");
  CHECK(counts.all == Approx(2));
  CHECK(counts.usable == 0.5);
  CHECK(counts.periods == 40);
  CHECK(counts.throttled == 30);

  const CoreReport report = detail::cores_between(
      {},
      {.time = 10, .cores = 8, .usable = 6, .own = 30, .all = 70, .periods = 4, .throttled = 1});
  CHECK(report.used == 3);
  CHECK(report.available == 4);
  CHECK(report.throttled == 0.25);
}

TEST_CASE("a delay lengthens a stage's items and changes no result", "[verdict]") {
  std::vector<int> seen;
  Graph graph;
  graph.source("count", numbers(3))
      .then("hand[0]", [](int number, const Async<int>& out) { out.finish(number); })
      .sink("keep", collect(seen));
  const std::chrono::milliseconds delay(2);
  SECTION("of either kind") {
    const GraphReport report = graph.run({.delays = {{"hand", delay}, {"keep", delay}}});
    CHECK(seen == std::vector{0, 1, 2});
    CHECK(report.stages[1].seconds.mean >= 0.002);
    CHECK(report.stages[2].seconds.mean >= 0.002);
    CHECK_FALSE(report.verdict.bottleneck.empty());
  }
  SECTION("if there is one") {
    CHECK_THROWS_WITH(graph.run({.delays = {{"han", delay}}}), ContainsSubstring("no stage 'han'"));
  }
}

}  // namespace
}  // namespace millrace::testing
