#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include <millrace/devices/backend/services.hpp>
#include <millrace/devices/cuda/event_pool.hpp>
#include <millrace/devices/cuda/wait_timer.hpp>
#include <millrace/devices/stream.hpp>

namespace millrace::cuda {

using Callback = std::function<void(std::exception_ptr)>;

class Timeline;

/// A recorded point in a stream.
struct Mark {
  EventPool::Lease event;  // null if the device had failed before
  Timing timing = Timing::off;
  bool ends_collective = false;

  // Guarded by the timeline's mutex.
  bool settled = false;
  std::exception_ptr error;
  std::vector<Callback> callbacks;
  std::vector<std::weak_ptr<Timeline>> dependents;
};

using MarkPtr = std::shared_ptr<Mark>;

/// How far a device's streams have got, and whether the device has failed. A thread polls the
/// oldest mark of each stream, since CUDA's own callbacks never come after a fault.
///
/// A mark is done once a poll has seen it done. A failure settles all others as failed, before
/// NCCL is aborted: an aborted collective lets its stream go on as if it had worked.
class Timeline : public std::enable_shared_from_this<Timeline> {
 public:
  /// The ties to the other devices.
  struct Peers {
    /// Called while a collective is unfinished, with how long it has run. Throws to fail the
    /// device.
    std::function<void(Clock::duration)> watch;
    /// Called once, on the thread that fails the device.
    Callback on_failure;
  };

  Timeline(int ordinal, Peers peers);

  int ordinal() const { return ordinal_; }

  /// Starts the polling thread, which holds the timeline until `stop`. It first calls `prepare`.
  void start(std::function<void()> prepare);
  /// Every mark must be settled. Their callbacks are still made.
  void stop();

  /// Safe from any thread. A CUDA error fails the device, and the mark reports it.
  MarkPtr record(StreamKind kind, cudaStream_t stream, Timing timing, bool ends_collective = false);
  void when_settled(Mark& mark, Callback callback);
  /// Blocks. It polls by itself, since a callback that lets go of a tensor comes here too, and may
  /// be holding up any device's thread.
  void await(const Mark& mark);
  /// Makes `other` fail too if `mark` does.
  void add_dependent(Mark& mark, const std::shared_ptr<Timeline>& other);

  /// How many marks the GPU has reached.
  std::int64_t progress() const { return progress_; }
  backend::Activity activity() const;

  /// Announces a collective. It is unfinished until a mark that ends it is done.
  void begin_collective() { ++collectives_; }
  bool in_collective() const { return collectives_ > 0; }

  /// Keeps the first error. Makes no CUDA call and no callback.
  void fail(const std::exception_ptr& error);
  /// Fails with the exception that is being handled, under the device's name.
  void fail_with_current();
  bool failed() const { return failed_; }
  std::exception_ptr failure() const;

 private:
  struct Queue {
    std::mutex recording;  // keeps `marks` in the stream's order
    std::deque<MarkPtr> marks;
    WaitTimer front_wait;
  };

  void serve();
  void poll();
  bool retire_front(Queue& queue);
  void settle(Mark& mark, const std::exception_ptr& error);
  void make_callbacks();
  bool has_marks() const;

  int ordinal_;
  Peers peers_;
  std::shared_ptr<EventPool> plain_events_;
  std::shared_ptr<EventPool> timed_events_;
  std::atomic<bool> failed_ = false;
  std::atomic<int> collectives_ = 0;
  std::atomic<std::int64_t> progress_ = 0;

  mutable std::mutex mutex_;  // never held across a CUDA call or a callback
  std::condition_variable wake_;
  std::array<Queue, 3> queues_;
  std::deque<std::function<void()>> due_;
  std::exception_ptr failure_;
  std::size_t waiters_ = 0;
  Clock::time_point last_news_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace millrace::cuda
