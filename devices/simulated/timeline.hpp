#pragma once

#include <array>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include <millrace/devices/backend/services.hpp>
#include <millrace/devices/stream.hpp>

namespace millrace::simulated {

using Time = std::chrono::steady_clock::time_point;
using Duration = std::chrono::nanoseconds;

struct StreamId {
  int device = 0;
  StreamKind kind = StreamKind::compute;
};

/// What some work does to memory. It is called in the streams' order, as soon as the work's time
/// is known, and under the timeline's lock.
using Effect = std::function<void()>;
/// The same for a collective, with each device's tensor.
using JointEffect = std::function<void(const std::vector<TensorView>&)>;

/// The streams of devices that were opened together. Work starts at the latest of three moments:
/// its enqueueing, the end of the work before it, and the end of what it waits for. So only the
/// callbacks can be late, and never a stream. Safe from any thread.
class Timeline : public std::enable_shared_from_this<Timeline> {
 public:
  using Clock = std::function<Time()>;

  /// Its callbacks come from `deliver`.
  Timeline(int devices, Clock clock);
  /// One on the real clock, with a thread that delivers for as long as the result is held.
  static std::shared_ptr<Timeline> start(int devices);

  int devices() const { return static_cast<int>(members_.size()); }

  void work(StreamId stream, Duration duration, Effect effect = {});
  EventPtr record(StreamId stream, Timing timing);
  void wait(StreamId stream, const Event& event);
  /// It starts when the communication streams of all devices have reached it.
  void collective(int device, const TensorView& values, Duration duration, JointEffect effect);

  void fail(int device, const std::exception_ptr& error);
  /// The device enqueues nothing more, so a peer that waits for it in a collective fails.
  void close(int device);
  /// The number of the device's events that have been reached.
  std::int64_t progress(int device);
  backend::Activity activity(int device);

  /// Calls the callbacks that are due.
  void deliver();

 private:
  class Mark;
  using Callback = std::function<void(std::exception_ptr)>;

  /// Work, or one of a record, a wait and a collective.
  struct Entry {
    Time enqueued;
    Duration duration{};
    Effect effect;
    std::shared_ptr<const Mark> records, awaits;
    TensorView shares;
    JointEffect joint_effect;
  };

  struct Queue {
    Time free_at;
    /// Entries whose time is not known yet, since the first waits for the host.
    std::deque<Entry> held;
    /// Events whose time is known, and had not come when it was last looked at.
    std::deque<std::shared_ptr<const Mark>> upcoming;
  };

  struct Member {
    std::array<Queue, 3> queues;
    std::exception_ptr error;
    bool is_closed = false;
    std::int64_t reached = 0;
  };

  struct Alarm {
    std::shared_ptr<const Mark> mark;
    Callback callback;
  };

  void enqueue(StreamId stream, Entry entry);
  void serve();

  // These need the lock.
  Queue& queue(StreamId stream);
  void settle();
  bool place_first(StreamId stream);
  void place_collective();
  void resolve(const std::shared_ptr<const Mark>& mark, Time time);
  void set_alarm(Time time, Alarm alarm);
  void drop_work(int device, const std::exception_ptr& error);
  void pass_events(Member& member, Time now);
  void stir_collective();

  Clock clock_;
  std::mutex mutex_;
  std::condition_variable alarm_is_sooner_;
  std::vector<Member> members_;
  std::vector<StreamId> stirred_;  // streams that may be able to go on
  std::multimap<Time, Alarm> alarms_;
  bool is_ending_ = false;
};

}  // namespace millrace::simulated
