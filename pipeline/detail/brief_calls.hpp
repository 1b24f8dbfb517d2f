#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include <millrace/base/detail/task_thread.hpp>

namespace millrace::detail {

struct StageJob;

/// One thread for the input's brief calls, which sleeps between them. TBB's threads spin for a
/// millisecond after a task, so a trickle of tasks keeps them all on the cores. The kernel then
/// finds none idle, and wakes the host's other threads on the core of a CPU device.
class BriefCalls {
 public:
  /// `recall` must follow whenever `is_open` turns false.
  BriefCalls(std::function<bool()> is_open, std::function<void(StageJob&)> work);

  /// False if it is not open, or the system grants no thread; then the job will not run.
  bool post(StageJob& job);
  /// Gives back the jobs that have not begun, so that a slow call holds no other up for long.
  std::vector<StageJob*> recall();

 private:
  void serve();

  std::function<bool()> is_open_;
  std::function<void(StageJob&)> work_;
  std::mutex mutex_;
  std::vector<StageJob*> jobs_;
  std::atomic<bool> is_serving_ = false;  // written under the mutex; true while there are jobs
  std::optional<TaskThread> thread_;
};

}  // namespace millrace::detail
