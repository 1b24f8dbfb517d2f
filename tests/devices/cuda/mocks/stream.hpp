#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include <millrace/devices/random.hpp>

#include "mocks/machine.hpp"
#include "mocks/memory.hpp"

namespace millrace::mocks {

class Stream;
struct Capture;

struct Work {
  const char* name;
  /// Checked against the other streams' work before `body` runs.
  std::vector<Range> ranges;
  /// Runs on the stream's thread, with the lock held. It is dropped if the device has crashed.
  std::function<void(Stream&, Lock&)> body;
  Effect effect = Effect::none;
  /// Whether the ranges only bound what is used, and the body calls `Stream::note` itself.
  bool notes_own_ranges = false;
  std::int64_t blocks = 0;
};

/// A body that does its arithmetic without the lock.
std::function<void(Stream&, Lock&)> unlocked(std::function<void()> compute);

/// It lives for as long as some rank of this process has yet to issue a collective.
using OpenCollective = std::weak_ptr<void>;

/// A queue of work, and the thread that runs it after seeded delays.
class Stream {
 public:
  static cudaStream_t create(int device);
  /// A breach unless `handle` is a live stream that was made explicitly.
  static std::shared_ptr<Stream> find(const Call& call, cudaStream_t handle);
  /// The same, and its device must be current.
  static std::shared_ptr<Stream> find_current(const Call& call, cudaStream_t handle);

  Stream(int device, std::size_t id, std::uint64_t ticks);

  std::size_t id() const { return id_; }
  int device() const { return device_; }
  /// What is certain to come before the running work.
  Clock& clock() { return clock_; }
  /// The same, without the running work itself.
  const Clock& clock_before() const { return finished_clock_; }
  Random& random() { return random_; }
  bool idle() const { return finished_ == enqueued_; }

  /// The capture that takes this stream's work instead, or null.
  std::shared_ptr<Capture>& capture() { return capture_; }
  /// `call.begin_as` for a call that enqueues here. It also fails in an invalidated capture.
  cudaError_t begin(Call& call, const char* name = nullptr,
                    cudaError_t injected = cudaErrorUnknown);

  void enqueue(Work work);
  /// What is enqueued from now on cannot start while `collective` is open. A breach if that fills
  /// the launch queue: the call would block in the driver, and keep the peer from issuing its half.
  void hold_behind(const OpenCollective& collective);
  /// The latest that holds this stream.
  OpenCollective holder() const { return holds_.empty() ? OpenCollective() : holds_.back().first; }
  /// Holds the stream's next place for a collective that NCCL is still launching.
  void reserve(bool reserved) { reserved_ = reserved; }
  /// Records that the running work uses `range`.
  void note(const char* name, const Range& range);
  /// Blocks until the work so far is done. Returns what is then known to be done.
  Clock wait(Lock& lock) const;
  /// Pending work still runs.
  void destroy();

 private:
  struct Pending {
    Work work;
    Clock host_clock;
    std::uint64_t resumes;
  };

  void count_call(const char* name);
  void serve();
  void run(Pending& pending, Lock& lock);
  void dawdle(Lock& lock);

  int device_;
  std::size_t id_;
  std::uint64_t enqueued_, finished_;
  Random random_;
  Clock clock_, finished_clock_;
  std::deque<Pending> queue_;
  std::condition_variable has_work_;
  std::shared_ptr<Capture> capture_;
  std::int64_t calls_ = 0;
  std::deque<std::pair<OpenCollective, std::int64_t>> holds_;  // each with `calls_` at its start
  bool reserved_ = false;
  bool destroyed_ = false;
};

/// Blocks until the work so far on `device`, or on all for -1, is done. Returns a clock of it.
Clock drain(Call& call, int device);

}  // namespace millrace::mocks
