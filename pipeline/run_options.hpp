#pragma once

#include <chrono>
#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <string>

namespace millrace {

struct RunOptions {
  /// The threads that run stages, the caller's among them; 0 for what the container allows.
  int threads = 0;

  /// Adjusts parallel stages' concurrency and the buffers in use to the measured waits. No result
  /// depends on it.
  bool tunes = true;
  /// Parallel stages whose concurrency is set by hand, by name.
  std::map<std::string, int> concurrency;
  /// The bytes that queues and buffers may grow to; 0 for `default_memory_budget()`.
  std::int64_t memory_budget = 0;

  /// Records `GraphReport::spans`.
  bool traces = false;
  /// Added to each item of the named stages, to see what slower ones would do. "prefetch" also
  /// names "prefetch[0]" and its siblings.
  std::map<std::string, std::chrono::microseconds> delays;

  /// Fails the run when a stage has made no progress on an item for this long; 0 for never.
  std::chrono::milliseconds timeout{0};
  /// Called with the run's error, on another thread, if the stage still does not return, or if a
  /// failed graph cannot be destroyed. Nothing can end a stuck thread, so a program should report
  /// the error and exit. By default the error is printed, and the run goes on waiting.
  std::function<void(const std::exception_ptr&)> on_hang;
};

/// A quarter of the least of the machine's memory, the container's, and `ulimit -v`.
std::int64_t default_memory_budget();

}  // namespace millrace
