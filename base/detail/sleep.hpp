#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <stop_token>
#include <thread>

namespace millrace::detail {

/// Returns false if it was stopped first.
inline bool sleep_unless_stopped(std::chrono::nanoseconds time, const std::stop_token& stop) {
  if (!stop.stop_possible()) {
    std::this_thread::sleep_for(time);
    return true;
  }
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, time, [] { return false; });
  return !stop.stop_requested();
}

}  // namespace millrace::detail
