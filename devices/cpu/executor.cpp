#include <algorithm>
#include <new>

#include <pthread.h>

#include <millrace/base/error.hpp>
#include <millrace/devices/cpu/executor.hpp>

namespace millrace::cpu {
namespace {

// So much small work is worth a wake-up of its own.
constexpr std::size_t most_unannounced_tasks = 64;

thread_local bool on_executor_thread = false;

}  // namespace

void Executor::start(const std::string& name, Retire retire) {
  thread_ = std::thread([self = shared_from_this(), name, retire = std::move(retire)] {
    pthread_setname_np(pthread_self(), name.c_str());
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

void Executor::enqueue(StreamKind kind, std::unique_ptr<Task> task, Wake wake) {
  std::unique_lock lock(mutex_);
  Tasks& incoming = queues_[static_cast<std::size_t>(kind)].incoming;
  incoming.push_back(std::move(task));
  if (wake == Wake::now || incoming.size() >= most_unannounced_tasks) announce(lock);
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
  news_.store(true, std::memory_order_relaxed);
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
    bool moved = news_.load(std::memory_order_relaxed) && take_incoming();
    while (advance(communication)) moved = true;
    while (advance(copy)) moved = true;
    if (advance(compute)) moved = true;
    if (!moved && !sleep()) break;
  }
  if (!dropping_) retire(nullptr);
  const std::scoped_lock lock(mutex_);
  ended_ = true;
  changed_.notify_all();
}

bool Executor::advance(Queue& queue) {
  if (queue.drained()) return false;
  std::unique_ptr<Task>& task = queue.taken[queue.next];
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
  task.reset();
  ++queue.next;
  return true;
}

void Executor::fail_in(const Queue& queue, std::exception_ptr error) {
  const bool is_collective =
      &queue == &queues_[static_cast<std::size_t>(StreamKind::communication)];
  is_faulty_ = !is_collective && !queue.taken[queue.next]->relays_errors();
  fail(std::move(error));
}

/// Moves all that was enqueued under one lock. Returns whether there was any.
bool Executor::take_incoming() {
  const std::scoped_lock lock(mutex_);
  news_.store(false, std::memory_order_relaxed);
  bool any = false;
  for (Queue& queue : queues_) {
    if (queue.incoming.empty()) continue;
    any = true;
    if (queue.next >= queue.taken.size() / 2) {
      queue.taken.erase(queue.taken.begin(),
                        queue.taken.begin() + static_cast<std::ptrdiff_t>(queue.next));
      queue.next = 0;
    }
    std::ranges::move(queue.incoming, std::back_inserter(queue.taken));
    queue.incoming.clear();
  }
  return any;
}

/// Returns false when the thread is to end.
bool Executor::sleep() {
  std::unique_lock lock(mutex_);
  if (news_.load(std::memory_order_relaxed) || (error_ && !dropping_)) return true;
  if (closing_) {
    if (std::ranges::all_of(queues_, &Queue::drained)) return false;
    changed_.notify_all();
  }
  sleeping_ = true;
  changed_.wait(lock, [&] { return !sleeping_; });
  return true;
}

}  // namespace millrace::cpu
