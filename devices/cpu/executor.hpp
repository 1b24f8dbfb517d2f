#pragma once

#include <array>
#include <atomic>
#include <concepts>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <millrace/base/detail/task_thread.hpp>
#include <millrace/devices/backend/services.hpp>
#include <millrace/devices/cpu/task_list.hpp>
#include <millrace/devices/stream.hpp>

namespace millrace::cpu {

/// Most urgent first.
constexpr std::array stream_kinds{StreamKind::communication, StreamKind::copy, StreamKind::compute};

/// Waking a thread costs more than a small op, whose result nobody can see before the next event
/// anyway. So such an op waits for whatever wakes the thread next.
enum class Wake : std::uint8_t { now, later };

/// The one thread that serves a device's streams. A stream that waits holds only itself up, and
/// the thread sleeps when no stream can go on. Every member is safe from any thread.
class Executor : public std::enable_shared_from_this<Executor> {
 public:
  using Retire = std::function<void(const std::exception_ptr&)>;

  explicit Executor(bool has_spare_core) : has_spare_core_(has_spare_core) {}

  /// The thread calls `retire` once: on failure, with the error, before it drops any task; else at
  /// its end, with null.
  void start(const std::string& name, Retire retire);
  /// Ends the thread after the enqueued work. Waits for that, unless the work waits for another
  /// device or the caller is itself an executor, where waiting could deadlock.
  void close();

  template <std::derived_from<Task> T>
  void enqueue(StreamKind kind, T task, Wake wake = Wake::now) {
    Queue& queue = queues_[static_cast<std::size_t>(kind)];
    std::unique_lock lock(mutex_);
    if (!task.is_brief) queue.last_long.store(queue.enqueued, std::memory_order_relaxed);
    queue.incoming->push(std::move(task));
    ++queue.enqueued;
    if (wake == Wake::now || ++unannounced_ >= most_unannounced_tasks) announce(lock);
  }
  /// Has the waiting tasks asked again.
  void wake();
  /// Only the first error counts.
  void fail(std::exception_ptr error);

  /// Only from a task. If only brief tasks follow, `call` waits for half of them, and is made on
  /// another core. So short steps share one wake-up, and the host's work stays off this thread.
  void call_soon(std::function<void()> call);

  std::int64_t tasks_done() const { return tasks_done_.load(std::memory_order_relaxed); }
  backend::Activity activity();

 private:
  // So much small work is worth a wake-up of its own.
  static constexpr int most_unannounced_tasks = 64;

  /// One list is filled while the other runs. What either side uses for each task has cache lines
  /// of its own.
  struct Queue {
    struct alignas(cache_line) List : TaskList {};
    std::array<List, 2> lists;

    // Under the mutex.
    alignas(cache_line) TaskList* incoming = &lists.front();
    std::int64_t enqueued = 0;
    /// How many of those the thread is to run. Written under the mutex, and read without.
    alignas(cache_line) std::atomic<std::int64_t> announced = 0;
    /// The number of the last that is not brief. Likewise.
    std::atomic<std::int64_t> last_long = -1;
    // The thread's own.
    alignas(cache_line) TaskList* taken = &lists.back();
    std::int64_t ended = 0;

    bool drained() const { return taken->empty(); }
  };

  void serve(const Retire& retire);
  bool advance(Queue& queue);
  void fail_in(const Queue& queue, std::exception_ptr error);
  bool take_incoming(Queue& queue);
  void make_calls();
  void hand_calls_over();
  bool sleep();
  void announce(std::unique_lock<std::mutex>& lock);

  std::array<Queue, stream_kinds.size()> queues_;
  std::thread thread_;
  std::string name_;
  bool has_spare_core_;

  // Only the thread writes these.
  std::exception_ptr dropping_;  // its copy of `error_`
  std::atomic<std::int64_t> tasks_done_ = 0;
  std::atomic<bool> is_faulty_ = false;
  std::vector<std::function<void()>> calls_;
  std::int64_t calls_due_ = 0;  // at this count of the compute stream's ended tasks
  bool has_slept_ = false;      // since it last handed calls over
  std::optional<detail::TaskThread> caller_;

  std::atomic<bool> failed_ = false;  // written under the mutex, and read without

  alignas(cache_line) std::mutex mutex_;
  int unannounced_ = 0;
  bool news_ = false;
  bool sleeping_ = false;
  bool closing_ = false;
  bool ended_ = false;
  std::exception_ptr error_;
  std::condition_variable changed_;
};

}  // namespace millrace::cpu
