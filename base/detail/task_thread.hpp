#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <future>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace millrace::detail {

/// A thread outside the TBB pool, which sleeps while it has no task. It is for work that may block,
/// such as a device's calls or the disk. Those who post to it keep its queue bounded.
class TaskThread {
 public:
  /// `name` shows in debuggers and profilers.
  explicit TaskThread(const std::string& name);
  TaskThread(const TaskThread&) = delete;
  TaskThread& operator=(const TaskThread&) = delete;
  /// Finishes what was posted.
  ~TaskThread();

  /// Tasks run in order, and must not throw.
  void post(std::function<void()> task);

  /// The future has the task's result, or what it throws.
  template <class Task>
  auto submit(Task task) {
    const auto shared = std::make_shared<std::packaged_task<decltype(task())()>>(std::move(task));
    auto result = shared->get_future();
    post([shared] { (*shared)(); });
    return result;
  }
  /// For an asynchronous sink: finishes the item after `task`, or fails it with what `task` throws.
  template <class Item>
  void post(const Item& item, std::function<void()> task) {
    post([item, task = std::move(task)]() mutable {
      try {
        // What the task holds may be a pooled buffer, which must be back before the item ends.
        std::exchange(task, nullptr)();
        item.finish();
      } catch (...) {
        item.fail(std::current_exception());
      }
    });
  }

 private:
  void serve();

  std::mutex mutex_;
  std::condition_variable posted_;
  std::vector<std::function<void()>> tasks_;
  bool is_closing_ = false;
  std::thread thread_;
};

}  // namespace millrace::detail
