#pragma once

#include <chrono>
#include <cstdint>
#include <set>
#include <span>
#include <vector>

#include <millrace/pipeline/detail/scheduler.hpp>

namespace millrace::detail {

/// Decides from repeated looks at a graph's jobs which have stalled. It has no clock of its own.
class StallDetector {
 public:
  using Duration = std::chrono::nanoseconds;

  struct Observation {
    RunningJob job;
    std::int64_t progress = 0;  // of its stage
    /// What it has beyond the time-out.
    Duration extra_time{};
  };

  /// A stage has `grace` to come back once it has been found.
  StallDetector(Duration timeout, Duration grace) : timeout_(timeout), grace_(grace) {}

  /// Returns a job of each stage that has newly stalled, the likeliest culprit first.
  std::vector<RunningJob> look(std::span<const Observation> observations, Duration passed);

  /// A stalled job has not come back, and nothing else is worth waiting for.
  bool is_hopeless() const;

 private:
  struct Tracked : Observation {
    Duration quiet{};
    /// It began after a stall was found and has shown no progress, so it probably waits behind it.
    bool is_doomed = false;
  };

  Tracked follow(const Observation& seen, Duration passed) const;

  Duration timeout_, grace_;
  std::vector<Tracked> tracked_;
  std::set<int> stalled_stages_;
  Duration since_finding_{};
};

}  // namespace millrace::detail
