#pragma once

#include <chrono>
#include <functional>
#include <stop_token>
#include <system_error>
#include <thread>
#include <utility>

#include <millrace/base/detail/sleep.hpp>

namespace millrace::detail {

/// Calls `on_passing` on a thread of its own, unless it is destroyed in time. Deadlines guard
/// the end of a run that has failed, perhaps for want of threads, so with no thread there is none.
class Deadline {
 public:
  Deadline(std::chrono::nanoseconds time, std::function<void()> on_passing) {
    try {
      thread_ =
          std::jthread([time, on_passing = std::move(on_passing)](const std::stop_token& stop) {
            if (sleep_unless_stopped(time, stop)) on_passing();
          });
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    }
  }

 private:
  std::jthread thread_;
};

}  // namespace millrace::detail
