#include <utility>

#include <pthread.h>

#include <millrace/base/detail/core_claim.hpp>
#include <millrace/base/detail/task_thread.hpp>

namespace millrace::detail {

TaskThread::TaskThread(const std::string& name) {
  ignore_core_claim();
  thread_ = std::thread([this] { serve(); });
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

void TaskThread::serve() {
  std::vector<std::function<void()>> taken;
  while (true) {
    {
      std::unique_lock lock(mutex_);
      posted_.wait(lock, [this] { return !tasks_.empty() || is_closing_; });
      if (tasks_.empty()) return;
      taken.swap(tasks_);
    }
    heed_core_claim();
    for (auto& task : taken) std::exchange(task, nullptr)();
    taken.clear();
  }
}

}  // namespace millrace::detail
