#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include <millrace/datasets/net/retry.hpp>

namespace millrace::testing {

/// While it lives, the pauses between a download's tries are noted, and take no time.
class RetryPauses {
 public:
  RetryPauses()
      : before_(std::exchange(detail::retry_sleep(), [this](std::chrono::duration<double> pause) {
          seconds.push_back(pause.count());
        })) {}
  RetryPauses(const RetryPauses&) = delete;
  RetryPauses& operator=(const RetryPauses&) = delete;
  ~RetryPauses() { detail::retry_sleep() = std::move(before_); }

  /// Each may be a tenth longer.
  bool are(const std::vector<double>& expected) const {
    return std::ranges::equal(seconds, expected, [](double pause, double least) {
      return pause >= least && pause <= least * 1.1;
    });
  }

  std::vector<double> seconds;

 private:
  std::function<void(std::chrono::milliseconds)> before_;
};

}  // namespace millrace::testing
