// The tuner's decisions on modelled waits, and what a run makes of its settings.

#include <algorithm>
#include <cmath>
#include <latch>
#include <numeric>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/pipeline/detail/tuner.hpp>
#include <millrace/pipeline/graph.hpp>

#include "helpers.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using detail::StageLimits;
using detail::StageSetting;
using detail::Tuner;

constexpr StageLimits computing{.tunes_concurrency = true, .tunes_backlog = true};
constexpr StageLimits reading{.tunes_concurrency = true, .tunes_backlog = true, .waits = true};

struct Load {
  /// Items a second that the devices could take.
  double demand = 1e9;
  /// Of one call.
  double computes = 0, sleeps = 0;
  /// Calls that the storage serves at once.
  double channels = 1e9;
  /// Even when it keeps up on average, the stage is sometimes waited for.
  bool is_bursty = false;
  /// The seconds of a burst's slowest call.
  double slowest = 1;
  std::int64_t item_bytes = 1000;
};

/// One stage on four threads, in steps of 50 ms.
class Model {
 public:
  explicit Model(const StageLimits& limits, std::int64_t budget = 1 << 30,
                 const StageSetting& first = {.concurrency = 4})
      : tuner(4, budget), first_(first) {
    tuner.add(first, limits);
  }

  /// The setting at the end.
  StageSetting run(double seconds, const Load& load) {
    constexpr double step = 0.05;
    for (int i = 0; i < std::lround(seconds / step); ++i) {
      const StageSetting setting = tuner.setting(0);
      const double concurrency = setting.concurrency;
      const double call =
          load.computes + (load.sleeps * std::max(concurrency / load.channels, 1.0));
      const bool is_short = concurrency / call < load.demand;
      items_ += step * std::min(concurrency / call, load.demand);
      const auto calls = static_cast<double>(std::llround(items_) - totals_.items);
      totals_.items = std::llround(items_);
      totals_.worked += calls * call;
      totals_.sampled += calls * call;
      totals_.awake += calls * load.computes;
      (is_short ? totals_.limited : totals_.full) += step;
      totals_.refused = totals_.full;
      totals_.awaited += step * (is_short ? 1 - (concurrency / call / load.demand) : 0);
      totals_.awaited += load.is_bursty ? step / 10 : 0;
      totals_.slowest = std::max(totals_.slowest, load.is_bursty ? load.slowest : call);
      totals_.largest_output = load.item_bytes;
      tuner.observe(0, now_ += step, totals_);
      changes += tuner.setting(0) != setting ? 1 : 0;
    }
    return tuner.setting(0);
  }

  bool is_unchanged() const { return tuner.setting(0) == first_; }

  Tuner tuner;
  int changes = 0;

 private:
  StageSetting first_;
  detail::StageTotals totals_;
  double now_ = 0, items_ = 0;
};

TEST_CASE("slow reads get threads of their own, and within a second enough of them") {
  Model model(reading);
  const Load remote{.demand = 1000, .computes = 1e-4, .sleeps = 0.04};
  const StageSetting setting = model.run(1, remote);
  CHECK(setting.is_aside);
  CHECK(setting.concurrency >= 41);
  CHECK(setting.concurrency <= 4 * 41);
  CHECK(model.run(60, remote) == setting);

  SECTION("they go back once the files are cached") {
    const StageSetting cached = model.run(1, {.demand = 1000, .computes = 1e-4});
    CHECK_FALSE(cached.is_aside);
    CHECK(cached.concurrency == 4);
  }
  SECTION("they are cut down when fewer do") {
    CHECK(model.run(20, {.demand = 100, .computes = 1e-4, .sleeps = 0.04}).concurrency <= 18);
  }
}

TEST_CASE(
    "concurrency that a saturated disk cannot serve is taken back, and tried ever more rarely") {
  Model model(reading);
  const Load disk{.computes = 1e-4, .sleeps = 0.01, .channels = 16};
  CHECK(model.run(100, disk).concurrency == 16);
  const int changes = model.changes;
  model.run(120, disk);
  CHECK(model.changes - changes <= 4);
}

TEST_CASE("waiting calls together compute on no more than the run's threads") {
  CHECK(Model(reading).run(10, {.computes = 0.01, .sleeps = 0.03}).concurrency <= 16);
  CHECK(Model(reading).run(10, {.computes = 1e-6, .sleeps = 0.03}).concurrency ==
        Tuner::most_waiting_calls);
}

TEST_CASE("a stage that is short of cores, or does not say that it waits, is left alone") {
  Model decode(computing);
  decode.run(10, {.computes = 0.005, .sleeps = GENERATE(0.0, 0.05)});
  CHECK(decode.is_unchanged());
  Model cached(reading);
  cached.run(10, {.computes = 0.005});
  CHECK(cached.is_unchanged());
}

TEST_CASE("a concurrency that is set by hand stays") {
  Model model({.tunes_backlog = true, .waits = true}, 1 << 30,
              {.concurrency = 9, .is_aside = true});
  model.run(5, {.computes = 1e-4, .sleeps = 0.04});
  model.run(5, {.demand = 10, .computes = 1e-4});
  CHECK(model.is_unchanged());
}

TEST_CASE("a stage with time to spare frees cores, until it is waited for") {
  Model model(computing);
  const StageSetting ahead = model.run(3, {.demand = 150, .computes = 0.005});
  CHECK(ahead == StageSetting{.concurrency = 4, .resting = 2});
  CHECK(model.run(0.05, {.computes = 0.005}).resting == 0);
}

TEST_CASE("bursts deepen backlog and buffers, as far as a stop can bear") {
  StageLimits limits = computing;
  limits.most_depth = 8;
  Model model(limits, 1 << 30, {.concurrency = 4, .depth = 4});
  CHECK(model.run(3, {.demand = 100, .computes = 0.03}) ==
        StageSetting{.concurrency = 4, .depth = 4});
  const StageSetting deep = model.run(3, {.demand = 100, .computes = 0.03, .is_bursty = true});
  CHECK(deep.depth == 8);
  CHECK(std::abs(deep.backlog - (100 * Tuner::most_seconds_ahead)) <= 1);
  CHECK(model.run(600, {.demand = 1, .computes = 0.03}).backlog <= 4);
}

TEST_CASE("waits that no slow call explains, as on a busy machine, add no backlog") {
  StageLimits limits = computing;
  limits.outputs_held = 8;
  const Load busy{.demand = 100, .computes = 0.03, .is_bursty = true, .slowest = 0.03};
  CHECK(Model(limits).run(60, busy).backlog == 0);
}

TEST_CASE("the memory budget bounds concurrency and backlog, also when items grow") {
  constexpr std::int64_t budget = 50'000;
  Model model(reading, budget);
  Load load{.demand = GENERATE(500.0, 1e9), .computes = 1e-5, .sleeps = 0.04, .is_bursty = true};
  for (int i = 0; i < 100; ++i) {
    model.run(0.05, load);
    CHECK(model.tuner.item_bytes() <= budget);
  }
  CHECK(model.tuner.item_bytes() == budget);
  load.item_bytes = 20'000;
  const StageSetting setting = model.run(2, load);
  CHECK(setting.concurrency == 2);
  CHECK(setting.backlog == 0);
}

TEST_CASE("a waiting stage works on more items at once than the run has threads") {
  constexpr int concurrency = 12;
  std::latch all_began(concurrency);
  const auto wait = [&](int value) {
    if (value < concurrency) all_began.arrive_and_wait();
    return value;
  };
  Graph graph;
  std::vector<int> seen;
  graph.source("count", numbers(500)).then("wait", wait, parallel_io).sink("keep", collect(seen));
  const GraphReport report = graph.run({.threads = 1, .concurrency = {{"wait", concurrency}}});
  std::vector<int> expected(500);
  std::iota(expected.begin(), expected.end(), 0);
  CHECK(seen == expected);
  CHECK(report.stages[1].concurrency == concurrency);
}

// Whatever the tuner makes of these sleeps, the outcome must be the same.
TEST_CASE("a run that is being tuned keeps its order, and fails at the right item") {
  constexpr int count = 600;
  const int faulty = GENERATE(600, 500);
  const auto read = [](int value) {
    std::this_thread::sleep_for(std::chrono::milliseconds(value % 50 == 0 ? 20 : 2));
    return value;
  };
  const auto decode = [&](int value) {
    if (value % 70 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    if (value >= faulty) throw std::runtime_error("planted");
    return value;
  };
  Graph graph;
  std::vector<int> seen;
  graph.source("count", numbers(count))
      .then("read", read, parallel_io)
      .then("decode", decode, parallel)
      .sink("keep", collect(seen));
  if (faulty < count) {
    CHECK_THROWS_WITH(graph.run({.threads = 2}), "decode, item 500: planted");
  } else {
    graph.run({.threads = 2});
  }
  std::vector<int> expected(faulty);
  std::iota(expected.begin(), expected.end(), 0);
  CHECK(seen == expected);
  for (const StageReport& stage : graph.report().stages) CHECK(stage.peak_queued <= stage.capacity);
}

struct WithPool {
  std::shared_ptr<Buffers> pool;

  Buffers& buffers() const { return *pool; }
  void operator()(int /*value*/) const {}
};

TEST_CASE("settings that do not suit the graph are refused, and buffers fit the budget") {
  const auto pool = std::make_shared<Buffers>(1 << 20, 2, 4, 8);
  Graph graph;
  graph.source("count", numbers(5))
      .then(
          "same", [](int value) { return value; }, parallel)
      .sink("pool", WithPool{pool});
  const auto by_hand = [&](const char* name, int concurrency) {
    graph.run({.threads = 2, .concurrency = {{name, concurrency}}});
  };
  CHECK_THROWS_WITH(by_hand("sane", 2), "there is no stage 'sane'; the parallel stages are same");
  CHECK_THROWS_WITH(by_hand("pool", 2), "stage 'pool' is serial; the parallel stages are same");
  for (const int concurrency : {0, 3}) {
    CHECK_THROWS_WITH(by_hand("same", concurrency), ContainsSubstring("1 to 2 items at once"));
  }
  CHECK_THROWS_WITH(graph.run({.memory_budget = 1 << 20}), ContainsSubstring("below the 2M"));

  const auto [megabytes, tunes, depth, most] = GENERATE(table<int, bool, int, int>(
      {{2, true, 2, 2}, {4, true, 3, 3}, {10, true, 4, 6}, {99, true, 4, 8}, {99, false, 4, 4}}));
  const GraphReport report = graph.run({.tunes = tunes, .memory_budget = megabytes << 20});
  CHECK(pool->depth == depth);
  CHECK(pool->most == most);
  CHECK(report.stages[2].bytes >> 20 == most);
}

}  // namespace
}  // namespace millrace::testing
