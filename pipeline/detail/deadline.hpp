#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <stop_token>
#include <system_error>
#include <thread>
#include <utility>

namespace millrace::detail {

/// Calls `on_passing` on a thread of its own, unless it is destroyed in time. Deadlines guard
/// the end of a run that has failed, perhaps for want of threads, so with no thread there is none.
class Deadline {
 public:
  Deadline(std::chrono::nanoseconds time, std::function<void()> on_passing) {
    try {
      thread_ =
          std::jthread([time, on_passing = std::move(on_passing)](const std::stop_token& stop) {
            if (sleep(time, stop)) on_passing();
          });
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    }
  }

  /// Returns false if it was stopped first.
  static bool sleep(std::chrono::nanoseconds time, const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait_for(lock, stop, time, [] { return false; });
    return !stop.stop_requested();
  }

 private:
  std::jthread thread_;
};

}  // namespace millrace::detail
