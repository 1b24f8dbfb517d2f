#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <millrace/base/error.hpp>
#include <millrace/models/schedules.hpp>

#include "fixtures/closeness.hpp"
#include "fixtures/fixture.hpp"

namespace millrace::testing {
namespace {

// The other unit runs at another pace, so reading the wrong one shows.
void check_rates(const char* name, const Schedule& schedule, ScheduleUnit unit) {
  CAPTURE(name);
  const Fixture fixture = Fixture("schedules")[name];
  const std::vector<double> expected = fixture["rates"].values();
  const std::int64_t length = std::ssize(expected);
  std::vector<double> rates;
  for (std::int64_t i = 1; i <= length; ++i) {
    const Progress progress = unit == ScheduleUnit::epoch ? Progress{7 * i, i, 7 * length, length}
                                                          : Progress{i, 1, length, 1};
    rates.push_back(schedule(fixture["base"].number(), progress));
  }
  CHECK_CLOSE(rates, expected, {.relative = 5e-9});  // the fixture has nine digits
}

TEST_CASE("every schedule gives PyTorch's rates") {
  const ScheduleUnit unit = GENERATE(ScheduleUnit::epoch, ScheduleUnit::step);
  check_rates("constant", ConstantRate{}, unit);
  check_rates("cosine_restarts", CosineRestarts{.unit = unit}, unit);
  check_rates("warmup_cosine", WarmupCosine{.warmup = 10, .min_rate = 1e-5, .unit = unit}, unit);
  check_rates("noam", Noam{.width = 128, .warmup = 16}, ScheduleUnit::step);
}

TEST_CASE("a linear schedule rises, holds and falls") {
  const auto rates = [](const LinearDecay& schedule) {
    std::vector<double> all;
    for (int step = 1; step <= 8; ++step) all.push_back(schedule(8, {step, (step + 1) / 2, 8, 4}));
    return all;
  };
  CHECK_CLOSE(rates({}), {8, 7, 6, 5, 4, 3, 2, 1});
  CHECK_CLOSE(rates({.constant = 0.5, .warmup = 2, .start_factor = 0.5, .min_rate = 4}),
              {4, 6, 8, 8, 8, 7, 6, 5});
  CHECK_CLOSE(rates({.warmup = 2, .start_factor = 0, .unit = ScheduleUnit::epoch}),
              {0, 2, 4, 6, 8, 6, 4, 2});
  CHECK_CLOSE(rates({.constant = 1}), std::vector<double>(8, 8));
  CHECK(LinearDecay{}(1, {.step = 9, .total_steps = 4}) == 0);
  CHECK_THROWS_AS(LinearDecay{.constant = 1.5}(1, {}), InputError);
}

TEST_CASE("schedules hold at their edges") {
  CHECK(WarmupCosine{}(0.5, {1, 1, 1, 1}) == 0.5);
  CHECK(WarmupCosine{.warmup = 10}(1, {1, 1, 3, 3}) == 0.01);
  CHECK(CosineRestarts{.first_period = 3, .period_factor = 1}(2, {.epoch = 3'000'001}) == 2);
  CHECK_THROWS_AS(CosineRestarts{.first_period = 0}(1, {}), InputError);
  CHECK_THROWS_AS(Noam{.warmup = 0}(1, {}), InputError);
}

}  // namespace
}  // namespace millrace::testing
