#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include <millrace/devices/device.hpp>
#include <millrace/models/training.hpp>
#include <millrace/stages/batch.hpp>

namespace millrace {

namespace detail {
class ReplicaGroup;
}

/// A model on several devices, each with a thread of its own: what the device stages share. It is
/// a handle, and nothing is allocated until its graph runs.
class Replicas {
 public:
  /// Throws `InputError` if `training` fails its check.
  Replicas(Devices devices, Training training, BatchShape shape);

  int size() const;
  /// How many tickets the host may be ahead of a device.
  int depth() const;
  /// `Training::shares_statistics`, with more than one device.
  bool shares_statistics() const;

  Device& device(int replica) const;

  /// For a stage that enqueues work of its own: calls `work(replica, message)` on every replica's
  /// thread, the only one that may use its streams, and then finishes `out` with the message. Each
  /// call may change only its own replica's part. If one throws, the devices are aborted, since the
  /// others may have begun a collective.
  template <class Message, class Work>
  void issue(const Ticket& ticket, Message message, const Async<Message>& out,
             const Work& work) const {
    const auto shared = std::make_shared<Message>(std::move(message));
    issue(
        out.stage(), ticket, [shared, work](int replica) { work(replica, *shared); },
        [shared, out](const std::exception_ptr& error) {
          error ? out.fail(error) : out.finish(std::move(*shared));
        });
  }

  /// For the members of these names in a stage that waits for the devices or their threads.
  /// `abandon` aborts the devices, and throws an error that names the one that has stalled.
  std::int64_t progress() const;
  void abandon(const std::string& reason) const;

  /// For Millrace's own stages.
  detail::ReplicaGroup& group() const { return *group_; }

 private:
  void issue(const std::string& stage, const Ticket& ticket, std::function<void(int)> work,
             std::function<void(const std::exception_ptr&)> done) const;

  std::shared_ptr<detail::ReplicaGroup> group_;
};

}  // namespace millrace
