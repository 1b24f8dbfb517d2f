#include <algorithm>
#include <utility>

#include <millrace/devices/backend/services.hpp>
#include <millrace/pipeline/errors.hpp>
#include <millrace/stages/detail/replica_tracker.hpp>

namespace millrace::detail {
namespace {

std::string place_of(const Ticket* ticket) {
  if (ticket == nullptr) return "before the first step";
  if (ticket->phase == Phase::evaluate) return "evaluating " + ticket->name;
  if (ticket->phase == Phase::predict) return "predicting";
  return (ticket->phase == Phase::marker ? "after step " : "step ") +
         std::to_string(ticket->position.steps);
}

}  // namespace

std::exception_ptr error_at(const Ticket& ticket, const std::exception_ptr& error,
                            const Device* device) {
  const std::string where = device != nullptr ? " on " + device->name() : "";
  return std::make_exception_ptr(ItemError(place_of(&ticket) + where, error));
}

ReplicaTracker::TaskScope::TaskScope(ReplicaTracker& tracker, int replica, Task task)
    : worker_(&tracker.workers_[replica]), listening_(tracker.heartbeat_) {
  const std::scoped_lock lock(worker_->mutex);
  worker_->task = task;
}

ReplicaTracker::TaskScope::~TaskScope() {
  Heartbeat::beat();
  const std::scoped_lock lock(worker_->mutex);
  worker_->task.reset();
}

ReplicaTracker::ReplicaTracker(const Devices& devices) {
  for (const auto& device : devices) workers_.emplace_back().device = device.get();
}

void ReplicaTracker::wait_for(const std::string& stage, const Ticket& ticket) {
  const std::scoped_lock lock(mutex_);
  wait_ = Wait{&stage, ticket};
}

void ReplicaTracker::stop_waiting() {
  const std::scoped_lock lock(mutex_);
  wait_.reset();
}

std::int64_t ReplicaTracker::progress() const {
  if (const std::scoped_lock lock(mutex_); final_progress_) return *final_progress_;
  // The rank that holds the others up times out by itself, and can tell why. One that cannot is
  // found by its silence, or by the collective's own, longer time-out.
  const auto waits_for_ranks = [](const Worker& worker) {
    return worker.device->remote().count > 0 &&
           worker.device->services().activity() == backend::Activity::waiting_for_peers;
  };
  if (std::ranges::all_of(workers_, waits_for_ranks)) ++looks_while_waiting_;
  std::int64_t sum = heartbeat_.count() + looks_while_waiting_;
  for (const Worker& worker : workers_) {
    const DeviceCounters prepared = worker.device->counters();
    sum += worker.device->services().progress() + prepared.plans + prepared.allocations;
  }
  return sum;
}

void ReplicaTracker::abandon(const std::string& reason) {
  const std::int64_t last = progress();
  if (const std::scoped_lock lock(mutex_); std::exchange(final_progress_, last)) return;
  const std::optional<Culprit> found = blame(reason);
  for (const Worker& worker : workers_)
    worker.device->abort(found ? found->cause : "the run " + reason);
  if (!found) return;
  const std::exception_ptr cause = std::make_exception_ptr(TimedOut(found->cause));
  if (found->stage.empty()) throw ItemError(found->place, cause);
  throw StageError(found->stage, found->place, cause);
}

const Device* ReplicaTracker::faulty_device() const {
  for (const Worker& worker : workers_) {
    if (worker.device->services().activity() == backend::Activity::faulty) return worker.device;
  }
  return nullptr;
}

// A stuck device holds up its peers in a collective, and they hold up their own threads once their
// queues are full. So a thread is to blame only if no device is at work, and first if its own
// device has run dry.
std::optional<ReplicaTracker::Culprit> ReplicaTracker::blame(const std::string& reason) const {
  std::vector<const Worker*> working, idle, waiting;
  for (const Worker& worker : workers_) {
    const backend::Activity activity = worker.device->services().activity();
    if (activity == backend::Activity::working) {
      working.push_back(&worker);
    } else {
      (activity == backend::Activity::waiting_for_peers ? waiting : idle).push_back(&worker);
    }
  }
  if (!working.empty()) return blame_devices(working, reason);
  for (const Worker* worker : idle) {
    if (auto found = blame_thread(*worker, reason)) return found;
  }
  if (waiting.empty()) return std::nullopt;
  return blame_devices(waiting, reason + ", in an all-reduce");
}

ReplicaTracker::Culprit ReplicaTracker::blame_devices(const std::vector<const Worker*>& workers,
                                                      const std::string& reason) const {
  Culprit found = blame_thread(*workers.front(), reason).value_or(Culprit{});
  if (const std::scoped_lock lock(mutex_); wait_) found = {*wait_->stage, place_of(&wait_->ticket)};
  if (found.place.empty()) found.place = "between two steps";
  found.cause.clear();
  for (const Worker* worker : workers) {
    if (worker != workers.front()) found.cause += worker == workers.back() ? " and " : ", ";
    found.cause += worker->device->name();
  }
  found.cause += " " + reason;
  return found;
}

std::optional<ReplicaTracker::Culprit> ReplicaTracker::blame_thread(const Worker& worker,
                                                                    const std::string& reason) {
  const std::scoped_lock lock(worker.mutex);
  if (!worker.task) return std::nullopt;
  const auto [stage, ticket] = *worker.task;
  return Culprit{stage != nullptr ? *stage : "", place_of(ticket),
                 "the thread that issues " + worker.device->name() + "'s work " + reason};
}

}  // namespace millrace::detail
