#include <algorithm>
#include <map>
#include <string>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>

#include <millrace/pipeline/detail/stage_meter.hpp>
#include <millrace/pipeline/graph.hpp>

#include "helpers.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::WithinRel;
using Names = std::vector<std::string>;

detail::Clock::time_point second(int count) {
  return detail::Clock::time_point(std::chrono::seconds(count));
}

TEST_CASE("a stage's meter shares time out over its concurrency, as that changes") {
  detail::StageMeter meter(second(0), 2, false);
  meter.set(second(1), {.concurrency = 2, .blocked = 2, .is_full = true, .queued = 4});
  meter.set(second(2), {.concurrency = 2, .blocked = 1, .is_awaited = true, .queued = 2});
  meter.set(second(4), {.concurrency = 6});
  meter.add_call({second(0), second(1)}, true);
  meter.add_call({second(4), second(7), std::chrono::milliseconds(750)}, true);
  meter.set(second(8), {.concurrency = 6});
  StageReport report{.items = 2, .inputs = {"before"}, .capacity = 4};
  meter.fill(report);
  CHECK(report.busy == 4.0 / 32);
  CHECK(report.blocked == 4.0 / 32);
  CHECK(report.starved == 24.0 / 32);
  CHECK(report.items_per_second == 0.25);
  CHECK(report.reachable_per_second == 3);
  CHECK(report.seconds.mean == 2);
  CHECK(report.on_core == 0.25);
  CHECK(report.queue_fill == 0.25);
  CHECK(meter.totals().full == 1);
  CHECK(meter.totals().awaited == 2);
}

TEST_CASE("an asynchronous stage's overlapping items count once") {
  detail::StageMeter meter(second(0), 1, true);
  meter.set(second(1), {.is_outstanding = true});
  for (int i = 0; i < 4; ++i) meter.add_call({second(1), second(3)}, true);
  meter.set(second(3), {});
  meter.set(second(4), {});
  StageReport report{.items = 4};
  meter.fill(report);
  CHECK(report.busy == 0.5);
  CHECK(report.reachable_per_second == 2);
  CHECK_FALSE(report.on_core);
}

TEST_CASE("percentiles are right to a thirtieth, from nanoseconds to days") {
  const std::int64_t unit = GENERATE(as<std::int64_t>{}, 1, 777, 1'000'000, 1'000'000'000'000);
  detail::TimeHistogram histogram;
  CHECK(histogram.quantile(0.5) == 0);
  for (int i = 1; i <= 1000; ++i) histogram.add(std::chrono::nanoseconds(i * unit));
  for (const double share : {0.5, 0.9, 0.99}) {
    CHECK_THAT(histogram.quantile(share), WithinRel(share * 1e-6 * unit, 1.0 / 30));
  }
}

TEST_CASE("a long run keeps a fixed number of spans, in as few tracks as hold them") {
  detail::SpanLog log;
  for (int i = 0; i < 300'000; ++i) log.add(0, {second(i), second(i + 3)});
  GraphReport report{.stages = {{.name = "decode", .is_parallel = true}}};
  log.fill(report, second(0));
  REQUIRE(report.spans.size() == detail::SpanLog::most_spans);
  CHECK(report.spans[5].track == "decode #3");
  CHECK(report.spans[6].track == "decode #1");
  CHECK(report.spans[6].end == 9);
}

struct Remarking {
  bool fails = false;

  void operator()(const std::vector<float>& /*values*/) const {
    if (fails) throw std::runtime_error("planted");
  }
  static void report(GraphReport& report) {
    report.verdict.remarks.push_back(report.stages.back().name);
  }
};

TEST_CASE("a report describes each stage, and has the stages' own additions after a failure too") {
  const bool fails = GENERATE(false, true);
  Graph graph;
  const auto counted = graph.source("count", numbers(50));
  const auto turn = counted.feedback<int>({0});
  const auto passed = counted.join(turn).then(
      "pass", [](int value, int /*turn*/, const Async<int>& out) { out.finish(value); });
  turn.feed_from(passed);
  passed.then(
            "grow", [](int /*value*/) { return std::vector<float>(1000); }, parallel)
      .sink("end", Remarking{fails}, StageOptions{.capacity = 3});
  if (fails) {
    CHECK_THROWS_AS(graph.run({.threads = 3}), StageError);
  } else {
    graph.run({.threads = 3, .tunes = false, .traces = true});
  }
  const GraphReport& report = graph.report();
  CHECK(std::ranges::count(report.verdict.remarks, "end") == 1);
  CHECK(report.threads == 3);
  CHECK(report.stages[1].inputs == Names{"count"});
  CHECK(report.stages[1].feedback == Names{"pass"});
  CHECK(report.stages[1].is_async);
  CHECK(report.stages[2].is_parallel);
  CHECK(report.stages[2].concurrency == 3);
  CHECK(report.stages[2].on_core);
  CHECK(report.stages[3].capacity == 3);
  CHECK(report.stages[3].bytes ==
        report.stages[3].peak_queued * std::int64_t{4000 + sizeof(std::vector<float>)});
  CHECK(report.spans.empty() == fails);
  if (fails) return;

  CHECK(report.rate == 50 / report.seconds);
  std::map<std::string, double> ends;
  for (const Span& span : report.spans) {
    CHECK(std::exchange(ends[span.track], span.end) <= span.begin);
    CHECK(span.end <= report.seconds);
  }
  CHECK(std::ranges::count(report.spans, "grow", &Span::name) >= 50);
}

}  // namespace
}  // namespace millrace::testing
