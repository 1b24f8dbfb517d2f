#include <algorithm>
#include <cstdint>
#include <system_error>
#include <utility>

#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <millrace/base/detail/core_claim.hpp>
#include <millrace/pipeline/detail/side_threads.hpp>

namespace millrace::detail {

SideThreads::~SideThreads() {
  {
    const std::scoped_lock lock(mutex_);
    is_closing_ = true;
  }
  posted_.notify_all();
  for (std::thread& thread : threads_) thread.join();
  if (ended_.joinable()) ended_.join();
}

bool SideThreads::post(std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  if (idle_ <= tasks_.size()) {
    try {
      ignore_core_claim();
      threads_.emplace_back([this] { serve(); });
      ++idle_;
    } catch (const std::system_error&) {
      if (threads_.empty()) return false;
    }
  }
  tasks_.push_back(std::move(task));
  posted_.notify_one();
  return true;
}

void SideThreads::serve() {
  pthread_setname_np(pthread_self(), "side");
  request_time_slice({});  // not that of the worker that made this thread
  std::unique_lock lock(mutex_);
  while (true) {
    const auto is_called = [this] { return !tasks_.empty() || is_closing_; };
    if (!posted_.wait_for(lock, std::chrono::seconds(1), is_called)) {
      const auto own =
          std::ranges::find(threads_, std::this_thread::get_id(), &std::thread::get_id);
      if (ended_.joinable()) ended_.join();
      ended_ = std::move(*own);
      threads_.erase(own);
      --idle_;
    }
    if (tasks_.empty()) return;
    const std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    --idle_;
    lock.unlock();
    task();
    lock.lock();
    ++idle_;
  }
}

void request_time_slice(std::chrono::nanoseconds slice) {
  // The kernel's `sched_attr`, which glibc declares only from 2.41 on.
  struct {
    std::uint32_t size, policy;
    std::uint64_t flags;
    std::int32_t nice;
    std::uint32_t priority;
    std::uint64_t runtime, deadline, period;
  } attributes{};
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0) return;
  if (attributes.policy != SCHED_OTHER && attributes.policy != SCHED_BATCH) return;
  attributes.runtime = slice.count();
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

}  // namespace millrace::detail
