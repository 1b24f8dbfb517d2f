#pragma once

#include <chrono>
#include <utility>

#include <millrace/stages/device_work.hpp>
#include <millrace/stages/step.hpp>

namespace millrace::detail {

/// Keeps a `Pace`, but for its devices' times, from the moments at which tickets are done.
class PaceMeter {
 public:
  explicit PaceMeter(HostClock::time_point start) : last_(start) {}

  /// The warm-up is forgotten only once there is a later step to measure.
  bool restarts_at(const Ticket& next) const {
    return next.phase == Phase::train && next.opens && steps_ == warm_up_steps;
  }

  /// Whether it may be added late, with those behind it. That moves time only into training.
  bool may_be_late(const Ticket& next) const {
    return next.phase == Phase::train && steps_ > warm_up_steps;
  }

  const Pace& add(const Issued& done, HostClock::time_point now) {
    const Ticket& ticket = done.ticket;
    if (ticket.ending != Ending::none) return pace_;  // the last snapshot holds no step up
    if (restarts_at(ticket)) pace_ = {};
    const bool trains = ticket.phase == Phase::train;
    if (trains && ticket.opens) ++steps_;
    const double seconds = std::chrono::duration<double>(now - std::exchange(last_, now)).count();
    pace_.seconds += seconds;
    if (trains || ticket.phase == Phase::marker) pace_.training_seconds += seconds;
    if (trains && ticket.closes) {
      ++pace_.steps;
      pace_.training_samples += ticket.samples;
    }
    if (done.update_state) {
      pace_.training_targets +=
          static_cast<std::int64_t>(done.update_state.as<ops::UpdateState>()->count);
    }
    return pace_;
  }

  const Pace& pace() const { return pace_; }

 private:
  static constexpr int warm_up_steps = 2;

  Pace pace_;
  HostClock::time_point last_;
  std::int64_t steps_ = 0;
};

}  // namespace millrace::detail
