#include <memory>
#include <string>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/pipeline/graph.hpp>

#include "helpers.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using Ints = std::vector<int>;
using Box = std::unique_ptr<int>;

constexpr auto ignore = [](int /*value*/) {};
constexpr auto add = [](int left, int right) { return left + right; };
constexpr auto box = [](int value) { return std::make_unique<int>(value); };

TEST_CASE("a graph that is cut after a stage runs without the later ones") {
  Graph graph;
  Ints before;
  Ints after;
  const auto sides =
      graph.source("count", numbers(3)).split(2, [](int value) { return value % 2; });
  sides[0].sink("even", collect(before));
  sides[1].sink("odd", collect(before));
  CHECK_THROWS_WITH(graph.cut_after<Box>("count"), ContainsSubstring("emits int, not"));
  CHECK_THROWS_WITH(graph.cut_after<int>("other"), ContainsSubstring("no stage 'other'"));
  graph.cut_after<int>("count").sink("odd", collect(after));
  graph.run();
  CHECK(before.empty());
  CHECK(after == Ints{0, 1, 2});
}

TEST_CASE("a move-only item fans out by reference, and the branches join again") {
  Graph graph;
  Ints seen;
  const auto boxes = graph.source("count", numbers(4)).then("box", box);
  const auto tens = boxes.then("tens", [](const Box& value) { return 10 * *value; });
  const auto ones = boxes.then("ones", [](const Box& value) { return *value; });
  tens.join(ones).then("add", add).sink("keep", collect(seen));
  graph.run();
  CHECK(seen == Ints{0, 11, 22, 33});
}

TEST_CASE("split sends each item down one branch, and gather takes one from each") {
  Graph graph;
  std::vector<Ints> seen;
  Ints all;
  const auto counted = graph.source("count", numbers(6));
  const auto branches = counted.split(3, [](int value) { return value % 3; });
  std::vector<Flow<int>> negated;
  negated.reserve(branches.size());
  for (const auto& branch : branches) {
    negated.push_back(
        branch.then("branch" + std::to_string(negated.size()), [](int v) { return -v; }));
  }
  gather(negated).sink("keep", collect(seen));
  counted.sink("tap", collect(all));
  graph.run();
  CHECK(seen == std::vector<Ints>{{0, -1, -2}, {-3, -4, -5}});
  CHECK(all == Ints{0, 1, 2, 3, 4, 5});
}

TEST_CASE("feedback carries a running sum, and the loop ends with its source") {
  Graph graph;
  Ints seen;
  const auto counted = graph.source("count", numbers(5));
  const auto before = counted.feedback<int>({100});
  const auto sums = counted.join(before).then("add", add, StageOptions{.capacity = 1});
  before.feed_from(sums);
  sums.sink("keep", collect(seen));
  graph.run();
  CHECK(seen == Ints{100, 101, 103, 106, 110});
  CHECK_THAT(graph.to_text(), ContainsSubstring("count (1), add (1, feedback)"));
  CHECK_THAT(graph.to_dot(), ContainsSubstring("s1 -> s1 [label=\"1\", style=dashed"));
  CHECK_THROWS_WITH(graph.run(), ContainsSubstring("runs once"));
}

TEST_CASE("a graph that cannot work says why") {
  Graph graph;
  const auto counted = graph.source("count", numbers(20));
  const auto refused = [&](const std::string& reason) {
    CHECK_THROWS_WITH(graph.run(), ContainsSubstring(reason));
  };
  SECTION("an unread output") {
    refused("'count' has an output that no stage reads");
  }
  SECTION("an unread branch") {
    counted.split(2, [](int value) { return value % 2; })[0].sink("even", ignore);
    refused("(branch 1)");
  }
  SECTION("a branch that is not there") {
    counted.split(1, [](int value) { return value; })[0].sink("only", ignore);
    refused("count, item 1: chose branch 1 of 1");
  }
  SECTION("bad names and numbers") {
    CHECK_THROWS_WITH(counted.sink("count", ignore), ContainsSubstring("twice"));
    CHECK_THROWS_AS(counted.sink("a", ignore, StageOptions{.capacity = 0}), GraphError);
    CHECK_THROWS_AS(counted.sink("a", ignore, StageOptions{.after = "nobody"}), GraphError);
    CHECK_THROWS_AS(counted.join(Graph().source("other", numbers(1))), GraphError);
  }
  SECTION("moving from a shared item") {
    const auto boxes = counted.then("box", box);
    boxes.sink("looks", [](const Box& /*box*/) {});
    boxes.sink("takes", [](Box /*box*/) {});
    refused("'takes' shares the items of 'box'");
  }
  SECTION("flows of different lengths") {
    counted.join(graph.source("short", numbers(3))).then("add", add).sink("drop", ignore);
    refused("add, item 3: 'short' has ended, but 'count' has more items");
  }
  SECTION("feedback that is never fed") {
    counted.join(counted.feedback<int>({0})).then("add", add).sink("drop", ignore);
    refused("nothing feeds");
  }
  SECTION("a loop with nothing in it") {
    const auto before = counted.feedback<int>({});
    before.feed_from(counted.join(before).then("add", add));
    refused("'add' would wait for ever: its feedback edge has no initial item");
  }
  SECTION("a loop that loses its item") {
    const auto before = counted.feedback<int>({0});
    before.feed_from(
        counted.join(before).then("add", [](int, int) { return std::optional<int>(); }));
    refused("stalled: 'count' waits for room, 'add' waits for input");
  }
}

TEST_CASE("a name stays text in Graphviz") {
  Graph graph;
  graph.source(R"(a"];\)", numbers(1)).sink("drop", ignore);
  CHECK_THAT(graph.to_dot(), ContainsSubstring(R"(label="a\"];\\\nsource")"));
}

}  // namespace
}  // namespace millrace::testing
