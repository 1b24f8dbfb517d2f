#include <algorithm>
#include <new>
#include <system_error>

#include <pthread.h>

#include <millrace/base/detail/core_claim.hpp>
#include <millrace/base/error.hpp>
#include <millrace/devices/cpu/executor.hpp>

namespace millrace::cpu {
namespace {

thread_local bool on_executor_thread = false;

}  // namespace

void Executor::start(const std::string& name, Retire retire) {
  name_ = name;
  thread_ = std::thread([self = shared_from_this(), retire = std::move(retire)] {
    pthread_setname_np(pthread_self(), self->name_.c_str());
    on_executor_thread = true;
    self->serve(retire);
  });
}

void Executor::close() {
  std::unique_lock lock(mutex_);
  closing_ = true;
  announce(lock);
  lock.lock();
  if (!on_executor_thread) changed_.wait(lock, [&] { return ended_ || sleeping_; });
  const bool ended = ended_;
  lock.unlock();
  if (ended) {
    thread_.join();
  } else {
    thread_.detach();
  }
}

void Executor::wake() {
  std::unique_lock lock(mutex_);
  announce(lock);
}

void Executor::fail(std::exception_ptr error) {
  std::unique_lock lock(mutex_);
  if (error_) return;
  error_ = std::move(error);
  failed_.store(true, std::memory_order_release);
  announce(lock);
}

backend::Activity Executor::activity() {
  using enum backend::Activity;
  if (is_faulty_) return faulty;
  const std::scoped_lock lock(mutex_);
  if (!sleeping_) return ended_ ? idle : working;
  return std::ranges::all_of(queues_, &Queue::drained) ? idle : waiting_for_peers;
}

/// Unlocks first, so that the thread does not wake up to a held mutex.
void Executor::announce(std::unique_lock<std::mutex>& lock) {
  for (Queue& queue : queues_) {
    if (queue.announced.load(std::memory_order_relaxed) != queue.enqueued)
      queue.announced.store(queue.enqueued, std::memory_order_relaxed);
  }
  unannounced_ = 0;
  news_ = true;
  const bool asleep = std::exchange(sleeping_, false);
  lock.unlock();
  if (asleep) changed_.notify_all();
}

void Executor::serve(const Retire& retire) {
  auto& [communication, copy, compute] = queues_;
  while (true) {
    if (!dropping_ && failed_.load(std::memory_order_acquire)) {
      dropping_ = error_;
      retire(dropping_);
    }
    // Hand-offs go as far as they can between any two ops, since other threads wait for them.
    bool moved = false;
    while (advance(communication)) moved = true;
    while (advance(copy)) moved = true;
    if (advance(compute)) moved = true;
    if (calls_.empty()) {
      if (!moved && !sleep()) break;
    } else if (!moved) {
      make_calls();
    } else if (compute.ended >= calls_due_) {
      hand_calls_over();
    }
  }
  caller_.reset();
  if (!dropping_) retire(nullptr);
  const std::scoped_lock lock(mutex_);
  ended_ = true;
  changed_.notify_all();
}

bool Executor::advance(Queue& queue) {
  if (queue.drained() && !take_incoming(queue)) return false;
  Task* task = &queue.taken->front();
  if (!task->is_brief) make_calls();
  if (dropping_) {
    task->drop(dropping_);
  } else {
    try {
      if (failed_.load(std::memory_order_relaxed) || !task->advance()) return false;
      tasks_done_.store(tasks_done() + 1, std::memory_order_relaxed);
    } catch (const std::bad_alloc&) {
      fail_in(queue, std::make_exception_ptr(OutOfMemory("cpu: out of memory within an op")));
      return false;
    } catch (...) {
      fail_in(queue, std::current_exception());
      return false;
    }
  }
  queue.taken->pop();
  ++queue.ended;
  return true;
}

void Executor::fail_in(const Queue& queue, std::exception_ptr error) {
  const bool is_collective =
      &queue == &queues_[static_cast<std::size_t>(StreamKind::communication)];
  is_faulty_ = !is_collective && !queue.taken->front().relays_errors();
  fail(std::move(error));
}

/// For a drained queue. Returns whether it has tasks again.
bool Executor::take_incoming(Queue& queue) {
  if (queue.announced.load(std::memory_order_relaxed) <= queue.ended) return false;
  const std::scoped_lock lock(mutex_);
  std::swap(queue.incoming, queue.taken);
  return true;
}

// The other half of the work keeps the thread busy until the calls have led to more.
void Executor::call_soon(std::function<void()> call) {
  constexpr std::int64_t least_tasks_between = 16, most_tasks_between = 256;
  const Queue& compute = queues_[static_cast<std::size_t>(StreamKind::compute)];
  if (!has_spare_core_ || compute.last_long.load(std::memory_order_relaxed) >= compute.ended)
    return call();
  if (calls_.empty()) {
    const std::int64_t left = compute.announced.load(std::memory_order_relaxed) - compute.ended;
    calls_due_ =
        compute.ended + std::clamp<std::int64_t>(left / 2, least_tasks_between, most_tasks_between);
  }
  calls_.push_back(std::move(call));
}

void Executor::make_calls() {
  if (calls_.empty()) return;
  for (auto& call : std::exchange(calls_, {})) std::exchange(call, nullptr)();
}

void Executor::hand_calls_over() {
  if (!caller_) {
    try {
      caller_.emplace("events " + name_).post([] { on_executor_thread = true; });
    } catch (const std::system_error&) {
      has_spare_core_ = false;
      return make_calls();
    }
  }
  // A device that runs dry now and then leaves its core to the host's threads.
  if (!std::exchange(has_slept_, false)) detail::claim_core(std::chrono::milliseconds(5));
  for (auto& call : calls_) caller_->post(std::move(call));
  calls_.clear();
}

/// Returns false when the thread is to end.
bool Executor::sleep() {
  std::unique_lock lock(mutex_);
  if (std::exchange(news_, false) || (error_ && !dropping_)) return true;
  if (closing_) {
    if (std::ranges::all_of(queues_, &Queue::drained)) return false;
    changed_.notify_all();
  }
  sleeping_ = has_slept_ = true;
  changed_.wait(lock, [&] { return !sleeping_; });
  return true;
}

}  // namespace millrace::cpu
