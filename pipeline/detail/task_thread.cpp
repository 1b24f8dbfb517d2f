#include <utility>

#include <pthread.h>

#include <millrace/pipeline/detail/task_thread.hpp>

namespace millrace::detail {

TaskThread::TaskThread(const std::string& name) : thread_([this] { serve(); }) {
  constexpr std::size_t longest_name = 15;
  pthread_setname_np(thread_.native_handle(), name.substr(0, longest_name).c_str());
}

TaskThread::~TaskThread() {
  {
    const std::scoped_lock lock(mutex_);
    is_closing_ = true;
  }
  posted_.notify_one();
  thread_.join();
}

void TaskThread::post(std::function<void()> task) {
  {
    const std::scoped_lock lock(mutex_);
    tasks_.push_back(std::move(task));
  }
  posted_.notify_one();
}

void TaskThread::post(const Async<>& item, std::function<void()> task) {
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

void TaskThread::serve() {
  std::vector<std::function<void()>> taken;
  while (true) {
    {
      std::unique_lock lock(mutex_);
      posted_.wait(lock, [this] { return !tasks_.empty() || is_closing_; });
      if (tasks_.empty()) return;
      taken.swap(tasks_);
    }
    for (auto& task : taken) std::exchange(task, nullptr)();
    taken.clear();
  }
}

}  // namespace millrace::detail
