#include <algorithm>
#include <utility>

#include <millrace/base/error.hpp>
#include <millrace/devices/cuda/gpu.hpp>
#include <millrace/devices/cuda/timeline.hpp>

namespace millrace::cuda {
namespace {

constexpr Clock::duration shortest_pause = std::chrono::microseconds(20);
constexpr Clock::duration longest_pause = std::chrono::milliseconds(1);

thread_local bool is_polling_thread = false;

/// Being late by an eighth of the wait keeps short steps quick and long ones cheap.
Clock::duration pause_since(Clock::time_point start) {
  return std::clamp((Clock::now() - start) / 8, shortest_pause, longest_pause);
}

}  // namespace

Timeline::Timeline(int ordinal, Peers peers)
    : ordinal_(ordinal),
      peers_(std::move(peers)),
      plain_events_(std::make_shared<EventPool>(ordinal, Timing::off)),
      timed_events_(std::make_shared<EventPool>(ordinal, Timing::on)) {}

void Timeline::start(std::function<void()> prepare) {
  thread_ = std::thread([self = shared_from_this(), prepare = std::move(prepare)] {
    prepare();
    self->serve();
  });
}

void Timeline::stop() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  // A callback may hold the last owner of its own device, or of one whose thread waits for it.
  if (is_polling_thread) {
    thread_.detach();
  } else {
    thread_.join();
  }
}

MarkPtr Timeline::record(StreamKind kind, cudaStream_t stream, Timing timing,
                         bool ends_collective) {
  Queue& queue = queues_.at(static_cast<std::size_t>(kind));
  auto mark = std::make_shared<Mark>(Mark{.timing = timing, .ends_collective = ends_collective});
  const std::scoped_lock in_order(queue.recording);
  try {
    if (!failed()) {
      const DeviceGuard guard(ordinal_);
      EventPool::Lease event = (timing == Timing::on ? timed_events_ : plain_events_)->take();
      check(cudaEventRecord(event.get(), stream), "recording an event");
      mark->event = std::move(event);
    }
  } catch (...) {
    fail_with_current();
  }

  const std::scoped_lock lock(mutex_);
  if (failure_) {
    settle(*mark, failure_);
    return mark;
  }
  if (!has_marks()) wake_.notify_one();
  if (queue.marks.empty()) queue.front_wait = WaitTimer();
  queue.marks.push_back(mark);
  return mark;
}

void Timeline::when_settled(Mark& mark, Callback callback) {
  std::unique_lock lock(mutex_);
  if (mark.settled) {
    lock.unlock();
    callback(mark.error);
    return;
  }
  mark.callbacks.push_back(std::move(callback));
  last_news_ = Clock::now();
  if (waiters_++ == 0) wake_.notify_one();
}

void Timeline::await(const Mark& mark) {
  const DeviceGuard guard(ordinal_, std::nothrow);
  const Clock::time_point start = Clock::now();
  while (true) {
    poll();
    if (const std::scoped_lock lock(mutex_); mark.settled) return;
    std::this_thread::sleep_for(pause_since(start));
  }
}

void Timeline::add_dependent(Mark& mark, const std::shared_ptr<Timeline>& other) {
  std::unique_lock lock(mutex_);
  if (!mark.settled) {
    mark.dependents.push_back(other);
  } else if (mark.error) {
    lock.unlock();
    other->fail(mark.error);
  }
}

void Timeline::fail(const std::exception_ptr& error) {
  std::vector<MarkPtr> lost;
  {
    const std::scoped_lock lock(mutex_);
    if (failure_) return;
    failure_ = error;
    failed_ = true;
    for (Queue& queue : queues_) {
      lost.insert(lost.end(), queue.marks.begin(), queue.marks.end());
      queue.marks.clear();
    }
    for (const MarkPtr& mark : lost) settle(*mark, error);
  }
  for (const MarkPtr& mark : lost) {
    for (const auto& dependent : mark->dependents) {
      if (const auto other = dependent.lock()) other->fail(error);
    }
  }
  peers_.on_failure(error);
}

void Timeline::fail_with_current() {
  std::string reason = "an unknown exception was thrown";
  try {
    throw;
  } catch (const OutOfMemory& error) {
    const std::string name = device_name(ordinal_) + ": ";
    reason = error.what();
    return fail(
        std::make_exception_ptr(OutOfMemory(reason.starts_with(name) ? reason : name + reason)));
  } catch (const std::exception& error) {
    reason = error.what();
  } catch (...) {  // NOLINT(bugprone-empty-catch): the reason above stands
  }
  fail(std::make_exception_ptr(Error(device_name(ordinal_) + ": " + reason)));
}

std::exception_ptr Timeline::failure() const {
  const std::scoped_lock lock(mutex_);
  return failure_;
}

backend::Activity Timeline::activity() const {
  const std::scoped_lock lock(mutex_);
  const auto& marks = queues_.at(static_cast<std::size_t>(StreamKind::communication)).marks;
  if (!marks.empty() && marks.front()->ends_collective) return backend::Activity::waiting_for_peers;
  return has_marks() ? backend::Activity::working : backend::Activity::idle;
}

void Timeline::serve() {
  is_polling_thread = true;
  const DeviceGuard guard(ordinal_, std::nothrow);
  while (true) {
    poll();
    make_callbacks();
    std::unique_lock lock(mutex_);
    if (!due_.empty()) continue;
    if (stopping_) return;
    if (has_marks()) {
      wake_.wait_for(lock, waiters_ > 0 ? pause_since(last_news_) : longest_pause);
    } else {
      wake_.wait(lock);
    }
  }
}

void Timeline::poll() {
  try {
    // Until a round finds nothing, so that no callback comes before its causes on other streams
    // are seen to be done. A busy device would never let that happen, hence the bound.
    bool progress = true;
    for (std::size_t round = 0; progress && round < queues_.size(); ++round) {
      progress = false;
      for (Queue& queue : queues_) {
        while (retire_front(queue)) progress = true;
      }
    }
  } catch (...) {
    fail_with_current();
  }
}

bool Timeline::retire_front(Queue& queue) {
  std::unique_lock lock(mutex_);
  if (queue.marks.empty()) return false;
  const MarkPtr mark = queue.marks.front();
  const Clock::duration waited = queue.front_wait.poll();
  lock.unlock();

  const cudaError_t status = cudaEventQuery(mark->event.get());
  if (status != cudaErrorNotReady) check(status, "the GPU's work");
  // Also once it has ended: NCCL ends its kernels when it meets an error.
  if (mark->ends_collective) peers_.watch(status == cudaSuccess ? Clock::duration{} : waited);
  if (status != cudaSuccess) return false;

  lock.lock();
  // A failure, or another thread's poll, may have come first.
  if (queue.marks.empty() || queue.marks.front() != mark) return true;
  queue.marks.pop_front();
  last_news_ = Clock::now();
  queue.front_wait = WaitTimer(last_news_);
  if (mark->ends_collective) --collectives_;
  ++progress_;
  settle(*mark, nullptr);
  return true;
}

void Timeline::settle(Mark& mark, const std::exception_ptr& error) {
  mark.settled = true;
  mark.error = error;
  if (mark.callbacks.empty()) return;
  waiters_ -= mark.callbacks.size();
  for (Callback& callback : std::exchange(mark.callbacks, {})) {
    due_.emplace_back([call = std::move(callback), error] { call(error); });
  }
  wake_.notify_one();
}

void Timeline::make_callbacks() {
  while (true) {
    std::unique_lock lock(mutex_);
    if (due_.empty()) return;
    const std::function<void()> call = std::move(due_.front());
    due_.pop_front();
    lock.unlock();
    call();
  }
}

bool Timeline::has_marks() const {
  return std::ranges::any_of(queues_, [](const Queue& queue) { return !queue.marks.empty(); });
}

}  // namespace millrace::cuda
