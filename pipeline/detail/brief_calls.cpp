#include <system_error>
#include <utility>

#include <millrace/pipeline/detail/brief_calls.hpp>
#include <millrace/pipeline/detail/side_threads.hpp>

namespace millrace::detail {

BriefCalls::BriefCalls(std::function<bool()> is_open, std::function<void(StageJob&)> work)
    : is_open_(std::move(is_open)), work_(std::move(work)) {}

bool BriefCalls::post(StageJob& job) {
  std::unique_lock lock(mutex_);
  if (!thread_) {
    try {
      // Not the slice of the worker that makes the thread.
      thread_.emplace("input").post([] { request_time_slice({}); });
    } catch (const std::system_error&) {
      return false;
    }
  }
  // In this order: either a `recall` sees the flag, or this sees what the recall follows.
  const bool was_serving = is_serving_.exchange(true);
  if (!is_open_()) {
    is_serving_ = was_serving;
    return false;
  }
  jobs_.push_back(&job);
  lock.unlock();
  if (!was_serving) thread_->post([this] { serve(); });
  return true;
}

std::vector<StageJob*> BriefCalls::recall() {
  if (!is_serving_) return {};
  const std::scoped_lock lock(mutex_);
  return std::exchange(jobs_, {});
}

void BriefCalls::serve() {
  std::unique_lock lock(mutex_);
  while (!jobs_.empty()) {
    StageJob& job = *jobs_.front();
    jobs_.erase(jobs_.begin());
    lock.unlock();
    work_(job);
    lock.lock();
  }
  is_serving_ = false;
}

}  // namespace millrace::detail
