#include <atomic>

#include <millrace/stages/detail/replica_group.hpp>
#include <millrace/stages/replicas.hpp>

namespace millrace {
namespace {

std::string current_cause() {
  try {
    throw;
  } catch (const std::exception& error) {
    return std::string(": ") + error.what();
  } catch (...) {
    return "";
  }
}

}  // namespace

Replicas::Replicas(Devices devices, Training training, BatchShape shape)
    : group_(std::make_shared<detail::ReplicaGroup>(std::move(devices), std::move(training),
                                                    std::move(shape))) {}

int Replicas::size() const {
  return group_->size();
}

int Replicas::depth() const {
  return group_->shape().resolved_depth(device(0).kind());
}

bool Replicas::shares_statistics() const {
  return group_->shares_statistics();
}

Device& Replicas::device(int replica) const {
  return *(*group_)[replica].device;
}

void Replicas::issue(const std::string& stage, const Ticket& ticket, std::function<void(int)> work,
                     std::function<void(const std::exception_ptr&)> done) const {
  // The last thread to finish reports, so nothing here outlives the item, and with it `stage`.
  struct Round {
    Ticket ticket;
    std::function<void(int)> work;
    std::function<void(const std::exception_ptr&)> done;
    std::atomic<int> left;
    std::atomic<bool> has_failed = false;
    std::exception_ptr failure;  // the first
  };
  const auto round = std::make_shared<Round>(ticket, std::move(work), std::move(done), size());
  for (int replica = 0; replica < size(); ++replica) {
    (*group_)[replica].thread->post([group = group_.get(), &stage, round, replica] {
      const detail::ReplicaTracker::TaskScope scope(group->tracker(), replica,
                                                    {&stage, &round->ticket});
      const Device* device = (*group)[replica].device.get();
      try {
        round->work(replica);
      } catch (...) {
        if (!round->has_failed.exchange(true)) {
          round->failure = detail::error_at(round->ticket, std::current_exception(), device);
        }
        group->abort(device->name() + " could not issue the work of " + stage + current_cause());
      }
      if (--round->left == 0) round->done(round->failure);
    });
  }
}

std::int64_t Replicas::progress() const {
  return group_->tracker().progress();
}

void Replicas::abandon(const std::string& reason) const {
  group_->tracker().abandon(reason);
}

}  // namespace millrace
