#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <millrace/devices/backend/services.hpp>
#include <millrace/devices/stream.hpp>

namespace millrace::cpu {

/// One entry of a stream. It is run and destroyed on the executor's thread, under no lock.
class Task {
 public:
  virtual ~Task() = default;

  /// Returns false, without blocking, to be asked again after `Executor::wake` or after other
  /// tasks have run. An exception fails the device.
  virtual bool advance() = 0;
  /// Takes the place of `advance` once the device has failed.
  virtual void drop(const std::exception_ptr& /*error*/) {}
  /// Whether what it throws comes from another stream or device.
  virtual bool relays_errors() const { return false; }
};

template <class Body>
std::unique_ptr<Task> make_task(Body body) {
  class Call final : public Task {
   public:
    explicit Call(Body&& body) : body_(std::move(body)) {}
    bool advance() override {
      body_();
      return true;
    }

   private:
    Body body_;
  };
  return std::make_unique<Call>(std::move(body));
}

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

  /// The thread calls `retire` once: on failure, with the error, before it drops any task; else at
  /// its end, with null.
  void start(const std::string& name, Retire retire);
  /// Ends the thread after the enqueued work. Waits for that, unless the work waits for another
  /// device or the caller is itself an executor, where waiting could deadlock.
  void close();

  void enqueue(StreamKind kind, std::unique_ptr<Task> task, Wake wake = Wake::now);
  /// Has the waiting tasks asked again.
  void wake();
  /// Only the first error counts.
  void fail(std::exception_ptr error);

  std::int64_t tasks_done() const { return tasks_done_.load(std::memory_order_relaxed); }
  backend::Activity activity();

 private:
  using Tasks = std::vector<std::unique_ptr<Task>>;

  struct Queue {
    Tasks incoming;  // under the mutex
    Tasks taken;     // the thread's own
    std::size_t next = 0;

    bool drained() const { return next == taken.size(); }
  };

  void serve(const Retire& retire);
  bool advance(Queue& queue);
  void fail_in(const Queue& queue, std::exception_ptr error);
  bool take_incoming();
  bool sleep();
  void announce(std::unique_lock<std::mutex>& lock);

  std::array<Queue, stream_kinds.size()> queues_;
  std::thread thread_;
  std::exception_ptr dropping_;               // the thread's copy of `error_`
  std::atomic<std::int64_t> tasks_done_ = 0;  // only the thread writes these two
  std::atomic<bool> is_faulty_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<bool> news_ = false;  // these two are written under the mutex, and read without
  std::atomic<bool> failed_ = false;
  std::exception_ptr error_;
  bool sleeping_ = false;
  bool closing_ = false;
  bool ended_ = false;
};

}  // namespace millrace::cpu
