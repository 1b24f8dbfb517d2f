#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <exception>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <millrace/base/detail/heartbeat.hpp>
#include <millrace/datasets/sampler.hpp>
#include <millrace/devices/device.hpp>

namespace millrace::detail {

/// Wraps an error so that it names the ticket's step, evaluation or marker, and any device.
std::exception_ptr error_at(const Ticket& ticket, const std::exception_ptr& error,
                            const Device* device = nullptr);

/// Knows what the replicas' threads and devices are at, to say which is to blame when a run fails
/// or stands still. Every member is safe from any thread.
class ReplicaTracker {
  struct Worker;

 public:
  /// What a stage is doing; neither is there before the first step.
  struct Task {
    const std::string* stage = nullptr;
    const Ticket* ticket = nullptr;
  };

  /// Lives on a replica's thread for as long as one task.
  class TaskScope {
   public:
    TaskScope(ReplicaTracker& tracker, int replica, Task task);
    TaskScope(const TaskScope&) = delete;
    TaskScope& operator=(const TaskScope&) = delete;
    ~TaskScope();

   private:
    Worker* worker_;
    Heartbeat::Listening listening_;
  };

  /// The devices must outlive it.
  explicit ReplicaTracker(const Devices& devices);

  /// `stage` now waits for the devices to finish `ticket`, until `stop_waiting`.
  void wait_for(const std::string& stage, const Ticket& ticket);
  void stop_waiting();

  /// For the replicas' slow work on the host.
  Heartbeat& heartbeat() { return heartbeat_; }

  /// Of all replicas together: while one moves, the others may rightly wait for it.
  std::int64_t progress() const;
  /// Aborts the devices. The first call throws an error that names the culprit, if there is one.
  void abandon(const std::string& reason);

  /// The device that has failed by an exception in its own work, or null.
  const Device* faulty_device() const;

 private:
  struct Worker {
    Device* device = nullptr;
    mutable std::mutex mutex;
    std::optional<Task> task;
  };
  struct Wait {
    const std::string* stage = nullptr;
    Ticket ticket;
  };
  struct Culprit {
    std::string stage, place, cause;
  };

  std::optional<Culprit> blame(const std::string& reason) const;
  Culprit blame_devices(const std::vector<const Worker*>& workers, const std::string& reason) const;
  static std::optional<Culprit> blame_thread(const Worker& worker, const std::string& reason);

  std::deque<Worker> workers_;
  Heartbeat heartbeat_;
  mutable std::atomic<std::int64_t> looks_while_waiting_ = 0;

  mutable std::mutex mutex_;  // for these two
  std::optional<Wait> wait_;
  /// Dropping work after an abort is no progress.
  std::optional<std::int64_t> final_progress_;
};

}  // namespace millrace::detail
