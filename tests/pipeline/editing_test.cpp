#include <memory>
#include <stdexcept>
#include <string>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/pipeline/graph.hpp>

#include "helpers.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using Ints = std::vector<int>;
using Names = std::vector<std::string>;
using Box = std::unique_ptr<int>;

/// count -> box -> open -> keep, with move-only items in the middle.
Graph boxes(Ints& seen) {
  Graph graph;
  graph.source("count", numbers(4))
      .then("box", [](int value) { return std::make_unique<int>(value); })
      .then("open", [](Box box) { return *box; })
      .sink("keep", collect(seen));
  return graph;
}

/// Two chunks of two samples, with the ids 10 to 13, through a stage that makes them text.
Graph chunks(Names& seen) {
  Graph graph;
  graph.source("count", numbers(2))
      .then("chunk",
            [](int n) {
              return Chunk<int, char>{'h', {10 + (2 * n), 11 + (2 * n)}, {2 * n, (2 * n) + 1}};
            })
      .then("spell", [](int value) { return std::to_string(value); })
      .sink("keep", [&seen](const Chunk<std::string, char>& chunk) {
        for (const std::string& text : chunk.samples) seen.push_back(chunk.header + text);
      });
  return graph;
}

TEST_CASE("a source, a stage and a sink are replaced by name") {
  Ints old_sink;
  Ints seen;
  Graph graph = boxes(old_sink);
  graph.replace("count", numbers(2));
  graph.replace("open", [](const Box& box, Emitter<int>& out) {
    out.emit(*box);
    out.emit(*box + 10);
  });
  graph.replace("keep", collect(seen));
  graph.run();
  CHECK(old_sink.empty());
  CHECK(seen == Ints{0, 10, 1, 11});
}

TEST_CASE("an inserted stage and a tap stand on an edge of move-only items") {
  Ints seen;
  Ints tapped;
  Graph graph = boxes(seen);
  graph.tap("box", "look", [&](const Box& box) { tapped.push_back(*box); });
  graph.insert_after("look", "double", [](Box box) { return *box *= 2, std::move(box); }, parallel);
  CHECK(graph.stage_names() == Names{"count", "box", "look", "double", "open", "keep"});
  graph.run();
  CHECK(tapped == Ints{0, 1, 2, 3});
  CHECK(seen == Ints{0, 2, 4, 6});
}

TEST_CASE("an inserted stage takes over a split and a feedback edge") {
  Graph graph;
  Ints sums;
  Ints odd;
  const auto sides = graph.source("count", numbers(6)).split(2, [](int n) { return n % 2; });
  const auto back = sides[0].feedback<int>({0});
  const auto added = sides[0].join(back).then("add", [](int a, int b) { return a + b; });
  back.feed_from(added);
  sides[1].sink("odd", collect(odd));
  graph.insert_after("count", "shift", [](int n) { return n + 1; });
  graph.insert_after("add", "tenfold", [](int n) { return 10 * n; });
  graph.output_of<int>("tenfold").sink("sums", collect(sums));
  graph.run();
  CHECK(odd == Ints{1, 3, 5});
  CHECK(sums == Ints{20, 240, 2460});
}

TEST_CASE("stages for one sample go on an edge of chunks") {
  Names seen;
  Ints tapped;
  Graph graph = chunks(seen);
  graph.insert_after("chunk", "square", [](int value) { return value * value; });
  graph.tap("square", "look", [&](const int& value) { tapped.push_back(value); });
  graph.replace("spell", [](int value) { return std::string(value, '*'); });
  graph.run();
  CHECK(tapped == Ints{0, 1, 4, 9});
  CHECK(seen == Names{"h", "h*", "h****", "h*********"});
}

TEST_CASE("an exception in a user's stage names the stage and the sample") {
  Names seen;
  Graph graph = chunks(seen);
  graph.insert_after("chunk", "mine", [](int value) {
    return value == 3 ? throw std::runtime_error("no threes") : value;
  });
  CHECK_THROWS_WITH(graph.run(), "mine, sample 13: no threes");
  CHECK(seen == Names{"h0", "h1"});
}

TEST_CASE("a stage that does not fit is refused, and the graph stays as it was") {
  Names seen;
  Graph graph = chunks(seen);
  const auto same = [](int value) { return value; };
  CHECK_THROWS_WITH(graph.replace("spel", same),
                    "there is no stage 'spel'; the stages are count, chunk, spell, keep");
  CHECK_THROWS_WITH(
      graph.replace("spell", same),
      "stage 'spell' is (int) -> int, but in that place it must be (int) -> "
      "std::string for each sample, or (Chunk<int, char>) -> Chunk<std::string, char>");
  CHECK_THROWS_WITH(graph.insert_after("count", "list", [](int n) { return Ints{n}; }),
                    "stage 'list' is (int) -> std::vector<int>, but after 'count' it must be "
                    "(int) -> int");
  CHECK_THROWS_WITH(graph.insert_after("count", "spell", same), ContainsSubstring("twice"));
  CHECK_THROWS_WITH(graph.insert_after("keep", "late", same), ContainsSubstring("is a sink"));
  CHECK_THROWS_WITH(graph.tap("spell", "steal", [](std::string&& /*text*/) {}),
                    ContainsSubstring("by const reference"));
  CHECK_THROWS_WITH(graph.remove("spell"), ContainsSubstring("replaced but not removed"));
  CHECK_THROWS_WITH(graph.output_of<Box>("count"), ContainsSubstring("emits int, not std::unique"));
  graph.run();
  CHECK(seen == Names{"h0", "h1", "h2", "h3"});
}

TEST_CASE("a sink is removed, and so is the wait for it") {
  Graph graph;
  Ints first;
  Ints second;
  const auto counted = graph.source("count", numbers(2));
  counted.sink("first", collect(first));
  counted.sink("second", collect(second), StageOptions{.after = "first"});
  graph.remove("first");
  graph.run();
  CHECK(first.empty());
  CHECK(second == Ints{0, 1});
}

struct Marked {
  int value = 0;

  std::optional<std::int64_t> save_point() const {
    return value % 3 == 2 ? std::optional<std::int64_t>(value) : std::nullopt;
  }
};

struct Total {
  int sum = 0;

  void operator()(const Marked& item) { sum += item.value; }
  std::string save() const { return std::to_string(sum); }
  void restore(const std::string& state) { sum = std::stoi(state); }
};

struct Store {
  Names* stored;
  SavedStates states;

  void attach(const SavedStates& given) { (states = given).collect(); }
  bool admit(const Marked& item) const {
    return !item.save_point() || states.are_complete(item.value);
  }
  void operator()(const Marked& item) const {
    if (!item.save_point()) return;
    const SavedStates::States saved = states.at(item.value);
    stored->push_back(saved.at("ahead") + " " + saved.at("beside"));
  }
};

TEST_CASE("each stage's state is that of the save point, however far it runs ahead or behind") {
  Graph graph;
  Names stored;
  const auto items =
      graph.source("count", numbers(9)).then("mark", [](int n) { return Marked{n}; });
  items.saved_states().resume_from({{"beside", "100"}});
  items.sink("store", Store{&stored}, StageOptions{.capacity = 16});
  items.sink("beside", Total{});
  graph.tap("mark", "ahead", Total{});
  graph.run({.threads = GENERATE(1, 4)});
  CHECK(stored == Names{"3 103", "15 115", "36 136"});
}

TEST_CASE("a state that could not be saved exactly is refused") {
  struct Counter {
    void operator()(int /*value*/) {}
    static std::string save() { return ""; }
    static void restore(const std::string& /*state*/) {}
  };
  Graph graph;
  const auto counted = graph.source("count", numbers(1));
  CHECK_THROWS_WITH(counted.sink("a", Counter{}), ContainsSubstring("do not tell when"));
  const auto items = counted.then("mark", [](int n) { return Marked{n}; });
  CHECK_THROWS_WITH(items.sink("b", Total{}, parallel), ContainsSubstring("must be serial"));
}

TEST_CASE("a graph can end after chunks of any type of sample") {
  std::vector<std::pair<int, std::size_t>> seen;
  const auto count = [&](const Chunk<AnySample, int>& chunk) {
    seen.emplace_back(chunk.header, chunk.ids.size());
  };
  Graph graph;
  graph.source("numbers", numbers(2))
      .then("words", [](int n) { return Chunk<std::string, int>{n, {4, 5}, {"a", "b"}}; })
      .sink("cut", [](const std::string& /*word*/) { throw std::logic_error("not cut"); });
  CHECK_THROWS_WITH(graph.end_after("numbers", "count", count), ContainsSubstring("not chunks"));
  graph.end_after("words", "count", count);
  graph.run();
  CHECK(seen == decltype(seen){{0, 2}, {1, 2}});
}

}  // namespace
}  // namespace millrace::testing
