// The times here are in milliseconds, as a run would have recorded them.

#include <map>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>

#include <millrace/stages/detail/attribution.hpp>
#include <millrace/stages/detail/curve_recorder.hpp>
#include <millrace/stages/detail/device_meter.hpp>

namespace millrace::testing {
namespace {

using Catch::Matchers::WithinAbs;
using detail::Attribution;
using detail::TimedSpan;
using enum detail::TimeUse;

auto span_of(StreamSpan::Kind kind) {
  return [kind](double issued, double began, double ended) {
    return TimedSpan{kind, issued, issued, began, ended};
  };
}
const auto a_copy = span_of(StreamSpan::Kind::copy);
const auto a_pass = span_of(StreamSpan::Kind::pass);
const auto a_sum = span_of(StreamSpan::Kind::all_reduce);
const auto an_update = span_of(StreamSpan::Kind::update);
const auto a_snapshot = span_of(StreamSpan::Kind::snapshot);

/// Every replica has computed from 0 to 10.
Attribution after_a_step(detail::AttributionOptions options = {}) {
  Attribution attribution(options);
  attribution.add(
      {std::vector<detail::ReplicaTimes>(options.replicas, {0, {a_pass(0, 0, 10)}}), 10});
  return attribution;
}

/// The uses that are not named must be 0.
void check_split(const detail::TimeSplit& split, std::map<detail::TimeUse, double> expected) {
  for (std::size_t use = 0; use < split.seconds.size(); ++use) {
    CAPTURE(use);
    CHECK_THAT(split.seconds[use], WithinAbs(expected[static_cast<detail::TimeUse>(use)], 1e-9));
  }
}

TEST_CASE("a gap goes to the batch, its copy and the launch in turn", "[attribution]") {
  Attribution attribution = after_a_step();
  attribution.add({{{17, {a_copy(18, 18, 20), a_pass(19, 20.5, 30), an_update(19, 30, 31)}}}, 31});
  check_split(attribution.split(0), {{compute, 20.5}, {input, 7}, {launch, 1.5}, {copy, 2}});
  CHECK(attribution.split(0).total() == 31);

  attribution.restart();
  attribution.add({{{20, {a_copy(20, 20, 22), a_pass(21, 31, 41)}}}, 41});
  check_split(attribution.split(0), {{compute, 10}});
}

TEST_CASE("a pass that ends as soon as it is issued was waiting for the host", "[attribution]") {
  Attribution attribution = after_a_step();
  attribution.add({{{0, {{StreamSpan::Kind::pass, 10, 19.5, 10, 20}}}}, 20});
  check_split(attribution.split(0), {{compute, 10.5}, {launch, 9.5}});
}

TEST_CASE("only the part of an all-reduce that outlasts compute is exposed", "[attribution]") {
  Attribution attribution = after_a_step({.replicas = 2});
  const detail::ReplicaTimes both{0,
                                  {a_pass(1, 10, 15), a_sum(2, 15, 18), a_pass(3, 15, 20),
                                   a_sum(4, 20, 21), an_update(5, 21, 22)}};
  attribution.add({{both, both}, 22});
  check_split(attribution.split(1), {{compute, 21}, {all_reduce, 1}});
  CHECK(attribution.split(1).reducing == 4);
}

TEST_CASE("a replica waits for a slower one, or for what made that one late", "[attribution]") {
  Attribution attribution = after_a_step({.replicas = 2});
  SECTION("which computes longer") {
    attribution.add({{{0, {a_pass(1, 10, 20), a_sum(2, 20, 26), an_update(3, 26, 27)}},
                      {0, {a_pass(1, 10, 24), a_sum(2, 24, 26), an_update(3, 26, 27)}}},
                     27});
    check_split(attribution.split(0), {{compute, 21}, {slower_replica, 4}, {all_reduce, 2}});
    check_split(attribution.split(1), {{compute, 25}, {all_reduce, 2}});
  }
  SECTION("whose batch came late") {
    attribution.add({{{0, {a_pass(1, 10, 20), a_sum(25, 25, 37), an_update(26, 37, 38)}},
                      {25, {a_pass(25, 25, 35), a_sum(25, 35, 37), an_update(26, 37, 38)}}},
                     38});
    for (const int replica : {0, 1}) {
      check_split(attribution.split(replica), {{compute, 21}, {input, 15}, {all_reduce, 2}});
    }
  }
  SECTION("and both for an all-reduce that is issued late") {
    const detail::ReplicaTimes both{0,
                                    {a_pass(1, 10, 20), a_sum(25, 25, 27), an_update(26, 27, 28)}};
    attribution.add({{both, both}, 28});
    check_split(attribution.split(0), {{compute, 21}, {launch, 5}, {all_reduce, 2}});
  }
}

TEST_CASE("a snapshot holds up the pass until it has a buffer, and the update until it is taken",
          "[attribution]") {
  Attribution attribution = after_a_step({.replicas = 2});
  attribution.add(
      {{{0, {a_pass(1, 10, 10), a_snapshot(30, 30, 45)}}, {0, {a_pass(1, 10, 10)}}}, 45, true});
  attribution.add({{{0, {a_pass(31, 31, 41), a_sum(32, 45, 46), an_update(33, 46, 47)}},
                    {0, {a_pass(31, 31, 41), a_sum(32, 41, 46), an_update(33, 46, 47)}}},
                   47});
  for (const int i : {0, 1}) {
    check_split(attribution.split(i),
                {{compute, 21}, {checkpoint, 24}, {launch, 1}, {all_reduce, 1}});
  }
}

TEST_CASE("a batch that waited for unread steps to free a buffer is not late input",
          "[attribution]") {
  Attribution attribution({});
  attribution.add({{{0, {a_pass(0, 0, 10)}}}, 50});
  attribution.add({{{0, {a_pass(1, 10, 20)}}}, 100});
  attribution.add({{{51, {a_pass(51, 51, 61)}}}, 150});
  check_split(attribution.split(0), {{compute, 30}, {output, 30 + 89}, {input, 1}});
}

TEST_CASE("on a shared thread, copies and sums within a pass are not compute", "[attribution]") {
  Attribution attribution = after_a_step({.replicas = 2, .shares_thread = true});
  attribution.add(
      {{{0, {a_copy(3, 4, 5), a_pass(6, 10, 20), a_sum(7, 12, 19), an_update(8, 20, 21)}},
        {0, {a_pass(6, 10, 20), a_sum(7, 14, 16), an_update(8, 20, 21)}}},
       21});
  check_split(attribution.split(0), {{compute, 20}, {copy, 1}});
  check_split(attribution.split(1), {{compute, 19}, {all_reduce, 2}});
}

TEST_CASE("a device's events are put on the host's clock", "[attribution]") {
  using std::chrono::seconds;
  struct Stamp final : Event {
    seconds time;
    explicit Stamp(int at) : time(at) {}
    void when_done(std::function<void(std::exception_ptr)> callback) const override {
      callback({});
    }
    std::chrono::nanoseconds since(const Event& earlier) const override {
      return time - dynamic_cast<const Stamp&>(earlier).time;
    }
  };
  const HostClock::time_point zero;
  detail::EventClock clock;
  const auto began_at = [&](int issued, int began, int ended, double read) {
    const auto at = zero + seconds(issued);
    detail::ReplicaTimes times;
    clock.convert({{{StreamSpan::Kind::pass, at, at, std::make_shared<Stamp>(began),
                     std::make_shared<Stamp>(ended)}}},
                  zero, read, times);
    CHECK(times.spans.at(0).ended - times.spans[0].began == ended - began);
    return times.spans[0].began;
  };
  CHECK(began_at(5, 1005, 1015, 20) == 5);
  CHECK(began_at(6, 1015, 1025, 30) == 15);
  CHECK(began_at(42, 1040, 1050, 60) == 42);  // the device's clock has lost 2
  CHECK(began_at(43, 1050, 1060, 61) == 51);  // and gained 1
}

TEST_CASE("a curve keeps its means in bounded memory", "[attribution]") {
  detail::ThinnedSeries series;
  for (int x = 1; x <= 4096; ++x) series.add(x, x);
  const auto points = series.points();
  REQUIRE(points.size() == 512);
  CHECK(points.front() == std::pair(8.0, 4.5));
  CHECK(points.back() == std::pair(4096.0, 4092.5));
}

}  // namespace
}  // namespace millrace::testing
