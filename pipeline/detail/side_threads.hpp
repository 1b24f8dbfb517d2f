#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

namespace millrace::detail {

/// Threads for calls that mostly sleep. One is added whenever a task would have to wait, and one
/// that has had no task for a second ends.
class SideThreads {
 public:
  SideThreads() = default;
  SideThreads(const SideThreads&) = delete;
  SideThreads& operator=(const SideThreads&) = delete;
  ~SideThreads();

  /// False if the system grants no thread at all; then the task will not run.
  bool post(std::function<void()> task);

 private:
  void serve();

  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<std::function<void()>> tasks_;
  std::list<std::thread> threads_;
  std::thread ended_;  // joined by the next to end
  std::size_t idle_ = 0;
  bool is_closing_ = false;
};

/// Asks Linux to run the calling thread in slices of this length; 0 for its default. From 6.12 on,
/// a thread that wakes pre-empts one with a longer slice. Unlike a nice value, this can be undone
/// without privileges, and leaves the thread's share of the processor as it is.
void request_time_slice(std::chrono::nanoseconds slice);

}  // namespace millrace::detail
