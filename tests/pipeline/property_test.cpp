// Random graphs, with random delays, capacities, errors and stops, against a serial model.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <deque>
#include <random>

#include <catch2/catch_test_macros.hpp>

#include <millrace/pipeline/graph.hpp>

#include "helpers.hpp"

namespace millrace::testing {
namespace {

using Values = std::vector<std::int64_t>;

struct Gauge {
  std::atomic<int> now = 0;
  std::atomic<int> peak = 0;

  void up() {
    const int level = ++now;
    for (int seen = peak; level > seen && !peak.compare_exchange_weak(seen, level);) {
    }
  }
};

struct Release {
  void operator()(Gauge* gauge) const { --gauge->now; }
};

/// A move-only item that is counted while it lives.
struct Token {
  std::int64_t value = 0;
  std::unique_ptr<Gauge, Release> life;
};

enum class Kind : std::uint8_t { map, filter, expand, async, diamond, branches, loop, count };
enum class Ending : std::uint8_t { natural, stop, error, count };

/// What one segment of the chain makes of a value. Distinct values stay distinct.
Values model(Kind kind, std::int64_t value) {
  if (kind == Kind::filter) return value % 5 == 0 ? Values{} : Values{value};
  if (kind == Kind::expand || kind == Kind::async) {
    return value % 3 == 0 ? Values{2 * value, (2 * value) + 1} : Values{2 * value};
  }
  return {value + 1};
}

class Trial {
 public:
  explicit Trial(unsigned seed) : random_(seed), salt_(seed) {}

  void run() {
    const int count = pick(0, 60);
    Flow<Token> flow = graph_.source("source", [this, count]() -> std::optional<Token> {
      if (produced_ == count) return std::nullopt;
      return token(produced_++);
    });
    const int segments = pick(1, 5);
    const int faulty = ending_ == Ending::error ? pick(0, segments - 1) : -1;
    for (int i = 0; i < segments; ++i) {
      if (i == faulty) flow = add_fault(flow);
      kinds_.push_back(static_cast<Kind>(pick(0, static_cast<int>(Kind::count) - 1)));
      flow = add_segment(flow, kinds_.back());
    }
    add_sinks(flow);

    try {
      graph_.run({.threads = threads_});
    } catch (const StageError& error) {
      CHECK(error.what() == "fault, item " + std::to_string(trigger_) + ": planted");
      failed_ = true;
    }
    check_items(count, faulty);
    check_bounds();
  }

 private:
  struct Probe {
    std::string name;
    StageOptions options;
    Gauge active;
  };

  int pick(int low, int high) { return std::uniform_int_distribution(low, high)(random_); }

  Token token(std::int64_t value) {
    alive_.up();
    return {value, std::unique_ptr<Gauge, Release>(&alive_)};
  }

  Probe& probe(bool may_reorder = false, int most = 4) {
    Probe& probe = probes_.emplace_back();
    probe.name = "stage" + std::to_string(probes_.size());
    probe.options = {
        .concurrency = pick(1, most), .capacity = pick(1, 3), .waits = pick(0, 3) == 0};
    if (may_reorder && ending_ != Ending::error && pick(0, 5) == 0) {
      probe.options.order = Order::any;
      ordered_ = false;
    }
    return probe;
  }

  void dawdle(Probe& probe, std::int64_t value) const {
    probe.active.up();
    const auto draw = std::minstd_rand((value * 977) + salt_ + probe.name.back())() % 16;
    if (draw == 0) std::this_thread::sleep_for(std::chrono::microseconds(50 + (value % 200)));
    if (draw == 1) std::this_thread::yield();
    --probe.active.now;
  }

  Flow<Token> add_fault(const Flow<Token>& flow) {
    return flow.then("fault", [this, calls = 0](Token item) mutable {
      if (calls++ == trigger_) throw std::runtime_error("planted");
      return item;
    });
  }

  Flow<Token> add_plain(const Flow<Token>& flow, Kind kind, bool may_reorder) {
    Probe& at = probe(may_reorder);
    const auto stage = [this, &at, kind](const Token& item, Emitter<Token>& out) {
      dawdle(at, item.value);
      for (const std::int64_t value : model(kind, item.value)) out.emit(token(value));
    };
    return flow.then(at.name, stage, at.options);
  }

  Flow<Token> add_async(const Flow<Token>& flow) {
    Probe& at = probe(true);
    const auto stage = [this, &at](Token item, const Async<Token>& out) {
      outsiders_.post([this, &at, out, input = item.value] {
        for (const std::int64_t value : model(Kind::async, input)) {
          dawdle(at, value);
          out.emit(token(value));
        }
        out.finish();
      });
    };
    return flow.then(at.name, stage, at.options);
  }

  Flow<Token> add_diamond(const Flow<Token>& flow) {
    const Flow<Token> left = add_plain(flow, Kind::map, false);
    const Flow<Token> right = add_plain(flow, Kind::map, false);
    Probe& at = probe(true);
    const auto stage = [this, &at](Token one, Token other) {
      dawdle(at, one.value);
      mismatched_ += one.value != other.value ? 1 : 0;
      return one;
    };
    return left.join(right).then(at.name, stage, at.options);
  }

  // Deals two copies of each item to two branches, and gathers them again.
  Flow<Token> add_branches(const Flow<Token>& flow) {
    const auto deal = [this](Token item, Emitter<Token>& out) {
      for (const int branch : {0, 1}) out.emit(token((2 * item.value) + branch));
    };
    const Probe& dealer = probe();
    std::vector<Flow<Token>> branches =
        flow.then(dealer.name, deal, dealer.options).split(2, [](const Token& t) {
          return t.value % 2;
        });
    for (Flow<Token>& branch : branches) branch = add_plain(branch, Kind::map, false);
    const auto meet = [this](std::vector<Token> both) {
      mismatched_ += both[0].value + 1 != both[1].value ? 1 : 0;
      return token(both[1].value / 2);
    };
    const Probe& at = probe(true);
    return gather(branches).then(at.name, meet, at.options);
  }

  Flow<Token> add_loop(const Flow<Token>& flow) {
    const auto turn = flow.feedback<int>({0});
    const auto stage = [this, turns = 0](Token item, int given) mutable {
      mismatched_ += given != turns++ ? 1 : 0;
      return item;
    };
    const Probe& at = probe(false, 1);
    const auto passed =
        add_plain(flow.join(turn).then(at.name, stage, at.options), Kind::map, false);
    const Probe& back = probe(false, 1);
    const auto next_turn = [turns = 0](const Token& /*item*/) mutable { return ++turns; };
    turn.feed_from(passed.then(back.name, next_turn, back.options));
    const Probe& copy = probe();
    return passed.then(copy.name, [this](const Token& t) { return token(t.value); }, copy.options);
  }

  Flow<Token> add_segment(const Flow<Token>& flow, Kind kind) {
    if (kind == Kind::async) return add_async(flow);
    if (kind == Kind::diamond) return add_diamond(flow);
    if (kind == Kind::branches) return add_branches(flow);
    if (kind == Kind::loop) return add_loop(flow);
    return add_plain(flow, kind, true);
  }

  void add_sinks(const Flow<Token>& flow) {
    Probe& first = probe(false, 1);
    const auto keep = [this, &first](const Token& item) {
      dawdle(first, item.value);
      if (ending_ == Ending::stop && kept_ == trigger_) graph_.stop();
      seen_.push_back(item.value);
      ++kept_;
    };
    flow.sink(first.name, keep, first.options);
    Probe& second = probe(false, 1);
    second.options.after = first.name;
    const auto follow = [this](const Token& /*item*/) {
      mismatched_ += followed_++ < kept_ ? 0 : 1;
    };
    flow.sink(second.name, follow, second.options);
  }

  void check_items(int count, int faulty) {
    if (ending_ == Ending::natural) CHECK(produced_ == count);
    Values expected;
    for (int value = 0; value < produced_; ++value) expected.push_back(value);
    bool should_fail = false;
    for (int i = 0; i < std::ssize(kinds_); ++i) {
      if (i == faulty && std::ssize(expected) > trigger_) {
        expected.resize(trigger_);
        should_fail = true;
      }
      Values next;
      for (const std::int64_t value : expected) {
        std::ranges::copy(model(kinds_[i], value), std::back_inserter(next));
      }
      expected = next;
    }
    if (!ordered_) std::ranges::sort(seen_);
    CHECK(seen_ == expected);
    CHECK(followed_ == kept_);
    CHECK(failed_ == should_fail);
    CHECK(mismatched_ == 0);
  }

  void check_bounds() {
    // Source and fault: a call and an edge. Others: two edges at most, and for each item in work
    // or waiting for its turn, two inputs and two outputs at most.
    int bound = 2 * (1 + StageOptions{}.capacity);
    const auto& stages = graph_.report().stages;
    for (const Probe& probe : probes_) {
      const auto stage = std::ranges::find(stages, probe.name, &StageReport::name);
      CHECK(stage->peak_queued <= probe.options.capacity);
      CHECK(probe.active.peak <= probe.options.concurrency);
      bound += (4 * probe.options.capacity) + (4 * probe.options.concurrency);
    }
    CHECK(alive_.peak <= bound);
    CHECK(alive_.now == 0);
  }

  std::mt19937 random_;
  unsigned salt_;
  int threads_ = pick(1, 4);
  Ending ending_ = static_cast<Ending>(pick(0, static_cast<int>(Ending::count) - 1));
  int trigger_ = pick(0, 30);
  std::vector<Kind> kinds_;
  std::deque<Probe> probes_;
  bool ordered_ = true;

  Gauge alive_;
  int produced_ = 0;
  Values seen_;
  std::atomic<int> kept_ = 0;
  int followed_ = 0;
  std::atomic<int> mismatched_ = 0;
  bool failed_ = false;

  Graph graph_;
  Outsiders outsiders_{2};
};

void run_trials(unsigned first, unsigned count) {
  for (unsigned seed = first; seed < first + count; ++seed) {
    CAPTURE(seed);
    Trial(seed).run();
  }
}

TEST_CASE("random graphs lose, double and reorder nothing, and keep their bounds") {
  run_trials(0, 400);
}

TEST_CASE("many more random graphs", "[.full]") {
  run_trials(400, 10'000);
}

TEST_CASE("a stalled consumer stops its source after exactly the capacities between them") {
  Graph graph;
  std::atomic<int> produced = 0;
  const auto source = [&] { return std::optional(produced++); };
  struct Shut {
    static bool admit(const int& /*next*/) { return false; }
    void operator()(int /*value*/) const {}
  };
  graph.source("source", source)
      .then(
          "relay", [](int value) { return value; }, StageOptions{.capacity = 3})
      .sink("shut", Shut{}, StageOptions{.capacity = 2});
  CHECK_THROWS_AS(graph.run(), GraphError);
  CHECK(produced == 1 + 3 + 1 + 2);
}

}  // namespace
}  // namespace millrace::testing
