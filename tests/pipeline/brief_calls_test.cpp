#include <future>
#include <numeric>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <millrace/base/detail/core_claim.hpp>
#include <millrace/pipeline/detail/brief_calls.hpp>
#include <millrace/pipeline/detail/scheduler.hpp>
#include <millrace/pipeline/graph.hpp>

#include "pipeline/helpers.hpp"

namespace millrace::testing {
namespace {

using detail::StageJob;

TEST_CASE("the jobs behind a brief call that is slow after all can be recalled") {
  std::promise<void> began, may_end;
  std::vector<StageJob*> worked;
  StageJob slow, behind, late;
  bool is_open = true;
  {
    detail::BriefCalls calls([&] { return is_open; },
                             [&](StageJob& job) {
                               worked.push_back(&job);
                               began.set_value();
                               may_end.get_future().wait();
                             });
    REQUIRE(calls.post(slow));
    began.get_future().wait();
    CHECK(calls.post(behind));
    is_open = false;
    CHECK_FALSE(calls.post(late));
    CHECK(calls.recall() == std::vector{&behind});
    CHECK(calls.recall().empty());
    may_end.set_value();
  }
  CHECK(worked == std::vector{&slow});
}

/// Stands for a `batch` whose devices are in turn well fed and nearly dry.
struct UnsteadyFeeder {
  std::shared_ptr<Buffers> pool;
  std::vector<int>* seen;

  Buffers& buffers() const { return *pool; }
  void operator()(int value) const {
    seen->push_back(value);
    pool->filled = value % 50 < 40 ? 8 : 1;
  }
};

TEST_CASE("items keep their order while calls move between the input's thread and the workers") {
  const auto pool = std::make_shared<Buffers>(0, 2, 8, 8);
  pool->readers = 1;
  std::vector<int> seen, expected(5000);
  std::iota(expected.begin(), expected.end(), 0);
  Graph graph;
  graph.source("count", numbers(5000))
      .then(
          "same", [](int value) { return value; }, parallel)
      .sink("feed", UnsteadyFeeder{pool, &seen});
  const int threads = GENERATE(1, 4);
  detail::claim_core(std::chrono::hours(1));
  CHECK_NOTHROW(graph.run({.threads = threads}));
  detail::claim_core({});
  CHECK(seen == expected);
}

}  // namespace
}  // namespace millrace::testing
