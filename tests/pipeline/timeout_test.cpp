#include <atomic>
#include <stdexcept>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <millrace/pipeline/detail/stall_detector.hpp>
#include <millrace/pipeline/graph.hpp>

#include "pipeline/helpers.hpp"
#include "support/trap.hpp"

namespace millrace::testing {
namespace {

using namespace std::chrono_literals;
using Place = detail::RunningJob::Place;
using Observations = std::vector<detail::StallDetector::Observation>;

/// A time-out of 10 looks, and a grace of 3.
class Looks {
 protected:
  /// The stages that were found.
  std::vector<int> look(int times, const Observations& observations) {
    std::vector<int> found;
    for (int i = 0; i < times; ++i) {
      for (const detail::RunningJob& job : detector_.look(observations, 1s))
        found.push_back(job.stage);
    }
    return found;
  }

  detail::StallDetector detector_{10s, 3s};
};

TEST_CASE_METHOD(Looks, "slow work is no stall while it shows progress or outputs", "[timeout]") {
  for (int i = 0; i < 100; ++i) {
    const Observations slow{{{.stage = 0}, i},
                            {{.stage = 1, .outputs = static_cast<std::size_t>(i)}},
                            {{.stage = 2, .number = i}},
                            {{.stage = 3, .place = Place::queued}}};
    REQUIRE(look(10, slow).empty());
  }
  CHECK(look(1, {{{.stage = 0}, 99}}) == std::vector{0});
}

TEST_CASE_METHOD(Looks, "a call that holds a thread is blamed first", "[timeout]") {
  const Observations stuck{{{.stage = 0, .place = Place::queued}},
                           {{.stage = 1, .place = Place::elsewhere}},
                           {{.stage = 2}}};
  CHECK(look(11, stuck) == std::vector{2, 1});
  CHECK(look(2, stuck).empty());
  CHECK_FALSE(detector_.is_hopeless());
  look(1, stuck);
  CHECK(detector_.is_hopeless());
}

TEST_CASE_METHOD(Looks, "jobs that no thread ever takes up are a stall too", "[timeout]") {
  CHECK(look(11, {{{.stage = 4, .place = Place::queued}}}) == std::vector{4});
}

TEST_CASE_METHOD(Looks, "an extra_time comes on top of the time-out", "[timeout]") {
  const Observations stuck{{.job = {.stage = 4}, .extra_time = 5s}};
  CHECK(look(15, stuck).empty());
  CHECK(look(1, stuck) == std::vector{4});
}

TEST_CASE_METHOD(Looks, "a writer that moves is waited for after a stall", "[timeout]") {
  CHECK(look(11, {{{.stage = 0}}}) == std::vector{0});
  look(1, {{{.stage = 0}}, {{.stage = 1}}});
  for (int i = 1; i < 100; ++i) {
    look(9, {{{.stage = 0}}, {{.stage = 1}, i}});
    REQUIRE_FALSE(detector_.is_hopeless());
  }
  look(4, {{{.stage = 0}}, {{.stage = 2}}});
  CHECK(detector_.is_hopeless());
}

/// A stage that never times out, however slow the machine.
template <class Stage>
struct Lively : Stage {
  std::int64_t progress() { return ++beats; }

  std::int64_t beats = 0;
};

template <class Stage>
Lively<Stage> lively(Stage stage) {
  return {std::move(stage)};
}

/// Shows progress until it has stalled.
struct MovesUntilStalled {
  std::atomic<bool>* has_stalled;
  std::int64_t beats = 0;

  std::int64_t progress() { return *has_stalled ? beats : ++beats; }
};

class Stalls {
 protected:
  /// What the run throws. A hang is noted, and opens the trap.
  std::string run(int threads = 2) {
    try {
      graph_->run({.threads = threads, .timeout = 40ms, .on_hang = [this](const auto& error) {
                     hangs_.push_back(text_of(error));
                     trap_.open();
                   }});
    } catch (const StageError& error) {
      is_timed_out_ = is_caused_by<TimedOut>(std::current_exception());
      return error.what();
    }
    return "no error";
  }

  void stall() {
    has_stalled_ = true;
    trap_.enter();
  }

  /// `stage`, with progress until `stall` is called.
  template <class Stage>
  auto moving(Stage stage) {
    struct Moving : Stage, MovesUntilStalled {};
    return Moving{std::move(stage), {&has_stalled_}};
  }

  const std::string reason_ = "made no progress within the time-out of 0.04 s";
  Trap trap_;
  std::atomic<bool> has_stalled_ = false;
  bool is_timed_out_ = false;
  std::vector<std::string> hangs_;
  std::vector<int> seen_;
  std::optional<Graph> graph_{std::in_place};
};

TEST_CASE_METHOD(Stalls, "a call that never returns is named, and earlier items go on",
                 "[timeout]") {
  const int threads = GENERATE(1, 3);
  const auto read = [&](int number) {
    if (number == 3) stall();
    return number;
  };
  graph_->source("sample", lively(numbers(1000)))
      .then("read", moving(read))
      .sink("write", lively(collect(seen_)));
  const std::string error = run(threads);
  CHECK(error == "read, item 3: " + reason_);
  CHECK(is_timed_out_);
  CHECK(hangs_ == std::vector{error});
  CHECK(seen_ == std::vector{0, 1, 2});
}

TEST_CASE_METHOD(Stalls, "a stall in start, in finish or in a hand-off is named", "[timeout]") {
  struct Sink {
    std::function<void()> start, in_call, finish;

    void operator()(int /*number*/, const Async<>& done) const {
      done.finish();
      in_call();
    }
  };
  Sink sink{[] {}, [] {}, [] {}};
  const auto [hook, name] = GENERATE(table<std::function<void()> Sink::*, std::string>(
      {{&Sink::start, "write"}, {&Sink::in_call, "write, item 0"}, {&Sink::finish, "write"}}));
  sink.*hook = [&] { stall(); };
  graph_->source("sample", lively(numbers(5))).sink("write", moving(sink));
  CHECK(run() == name + ": " + reason_);
  CHECK(hangs_.size() == 1);
}

TEST_CASE_METHOD(Stalls, "an abandoned stage may end its work and name the cause", "[timeout]") {
  struct Sink {
    std::function<void(const Async<>&)> keep;
    std::function<void(const std::string&)> abandon;

    void operator()(int /*number*/, const Async<>& done) const { keep(done); }
  };
  std::atomic<std::shared_ptr<Async<>>> held;
  const auto keep = [&](const Async<>& done) {
    held = std::make_shared<Async<>>(done);
    has_stalled_ = true;
  };
  const auto abandon = [&](const std::string& reason) {
    held.load()->fail(std::make_exception_ptr(std::runtime_error("cancelled")));
    throw ItemError("message 7", std::make_exception_ptr(TimedOut("the server " + reason)));
  };
  graph_->source("sample", lively(numbers(5))).sink("send", moving(Sink{keep, abandon}));
  CHECK(run() == "send, message 7: the server " + reason_);
  CHECK(hangs_.empty());
}

TEST_CASE_METHOD(Stalls, "a stall in a failed run reports the first failure", "[timeout]") {
  struct Sink {
    std::function<void()> finish;

    void operator()(int /*number*/) const {}
  };
  graph_->source("sample", lively(numbers(5)))
      .then("read", lively([](int /*number*/) -> int { throw std::runtime_error("broken"); }))
      .sink("write", moving(Sink{[&] { stall(); }}));
  CHECK(run() == "read, item 0: broken");
  CHECK(hangs_ == std::vector<std::string>{"read, item 0: broken"});
}

TEST_CASE_METHOD(Stalls, "a failed graph that cannot be destroyed is a hang", "[timeout]") {
  graph_->source("sample", lively(numbers(5)))
      .sink("write", lively([kept = std::shared_ptr<void>(nullptr, [&](void*) { stall(); })](
                                int /*number*/) { throw std::runtime_error("broken"); }));
  CHECK(run() == "write, item 0: broken");
  CHECK(hangs_.empty());
  graph_.reset();
  CHECK(hangs_ == std::vector<std::string>{"write, item 0: broken"});
}

TEST_CASE_METHOD(Stalls, "a call may outlast many time-outs while it shows progress", "[timeout]") {
  struct Slow {
    std::atomic<int>* looks;

    std::int64_t progress() const { return ++*looks; }
    void operator()(int /*number*/) const {
      const int first = *looks;
      while (*looks < first + 100) std::this_thread::sleep_for(1ms);  // five time-outs
    }
  };
  std::atomic<int> looks = 0;
  graph_->source("sample", lively(numbers(1))).sink("write", Slow{&looks});
  CHECK(run() == "no error");
  CHECK(hangs_.empty());
}

}  // namespace
}  // namespace millrace::testing
