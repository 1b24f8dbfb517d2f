#include <algorithm>
#include <atomic>
#include <cmath>

#include <millrace/base/error.hpp>
#include <millrace/stages/run_ahead.hpp>

namespace millrace {
namespace {

// One for the devices, and one that is ready when they finish it.
constexpr std::int64_t least_tickets_ahead = 2;

}  // namespace

struct RunAhead::State {
  int replicas = 1;
  std::chrono::duration<double> time{};
  std::atomic<std::int64_t> tickets_allowed = least_tickets_ahead;

  std::int64_t tickets_done = 0;
  /// The same count, in which each ticket fades with `time`.
  double done_lately = 0;
  Clock::time_point last_done;
};

RunAhead::RunAhead(int replicas, std::chrono::duration<double> time)
    : state_(std::make_shared<State>(replicas, time)) {
  if (replicas < 1 || !(time.count() > 0)) {
    throw InputError("running ahead needs at least one replica, and a time above 0");
  }
}

bool RunAhead::admits(std::int64_t shares) const {
  return !state_ || shares / state_->replicas < state_->tickets_allowed;
}

void RunAhead::note_done(Clock::time_point now) const {
  if (!state_) return;
  State& state = *state_;
  state.done_lately = 1 + (state.done_lately * std::exp((state.last_done - now) / state.time));
  state.last_done = now;
  const std::int64_t ahead = least_tickets_ahead + static_cast<std::int64_t>(state.done_lately);
  state.tickets_allowed = std::max(state.tickets_allowed.load(), ++state.tickets_done + ahead);
}

}  // namespace millrace
