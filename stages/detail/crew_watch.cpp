#include <algorithm>
#include <utility>

#include <millrace/devices/backend/services.hpp>
#include <millrace/pipeline/errors.hpp>
#include <millrace/stages/detail/crew_watch.hpp>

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

CrewWatch::Errand::Errand(CrewWatch& watch, int replica, Business business)
    : seat_(&watch.seats_[replica]), listening_(watch.heartbeat_) {
  const std::scoped_lock lock(seat_->mutex);
  seat_->business = business;
}

CrewWatch::Errand::~Errand() {
  Heartbeat::beat();
  const std::scoped_lock lock(seat_->mutex);
  seat_->business.reset();
}

CrewWatch::CrewWatch(const Devices& devices) {
  for (const auto& device : devices) seats_.emplace_back().device = device.get();
}

void CrewWatch::wait_for(const std::string& stage, const Ticket& ticket) {
  const std::scoped_lock lock(mutex_);
  wait_ = Wait{&stage, ticket};
}

void CrewWatch::stop_waiting() {
  const std::scoped_lock lock(mutex_);
  wait_.reset();
}

std::int64_t CrewWatch::progress() const {
  if (const std::scoped_lock lock(mutex_); final_progress_) return *final_progress_;
  // The rank that holds the others up times out by itself, and can tell why. One that cannot is
  // found by its silence, or by the collective's own, longer time-out.
  const auto waits_for_ranks = [](const Seat& seat) {
    return seat.device->remote().count > 0 &&
           seat.device->services().activity() == backend::Activity::waiting_for_peers;
  };
  if (std::ranges::all_of(seats_, waits_for_ranks)) ++looks_while_waiting_;
  std::int64_t sum = heartbeat_.count() + looks_while_waiting_;
  for (const Seat& seat : seats_) {
    const DeviceCounters prepared = seat.device->counters();
    sum += seat.device->services().progress() + prepared.plans + prepared.allocations;
  }
  return sum;
}

void CrewWatch::abandon(const std::string& reason) {
  const std::int64_t last = progress();
  if (const std::scoped_lock lock(mutex_); std::exchange(final_progress_, last)) return;
  const std::optional<Blame> found = blame(reason);
  for (const Seat& seat : seats_) seat.device->abort(found ? found->cause : "the run " + reason);
  if (!found) return;
  const std::exception_ptr cause = std::make_exception_ptr(TimedOut(found->cause));
  if (found->stage.empty()) throw ItemError(found->place, cause);
  throw StageError(found->stage, found->place, cause);
}

const Device* CrewWatch::faulty_device() const {
  for (const Seat& seat : seats_) {
    if (seat.device->services().activity() == backend::Activity::faulty) return seat.device;
  }
  return nullptr;
}

// A stuck device holds up its peers in a collective, and they hold up their own threads once their
// queues are full. So a thread is to blame only if no device is at work, and first if its own
// device has run dry.
std::optional<CrewWatch::Blame> CrewWatch::blame(const std::string& reason) const {
  std::vector<const Seat*> working, idle, waiting;
  for (const Seat& seat : seats_) {
    const backend::Activity activity = seat.device->services().activity();
    if (activity == backend::Activity::working) {
      working.push_back(&seat);
    } else {
      (activity == backend::Activity::waiting_for_peers ? waiting : idle).push_back(&seat);
    }
  }
  if (!working.empty()) return blame_devices(working, reason);
  for (const Seat* seat : idle) {
    if (auto found = blame_thread(*seat, reason)) return found;
  }
  if (waiting.empty()) return std::nullopt;
  return blame_devices(waiting, reason + ", in an all-reduce");
}

CrewWatch::Blame CrewWatch::blame_devices(const std::vector<const Seat*>& seats,
                                          const std::string& reason) const {
  Blame found = blame_thread(*seats.front(), reason).value_or(Blame{});
  if (const std::scoped_lock lock(mutex_); wait_) found = {*wait_->stage, place_of(&wait_->ticket)};
  if (found.place.empty()) found.place = "between two steps";
  found.cause.clear();
  for (const Seat* seat : seats) {
    if (seat != seats.front()) found.cause += seat == seats.back() ? " and " : ", ";
    found.cause += seat->device->name();
  }
  found.cause += " " + reason;
  return found;
}

std::optional<CrewWatch::Blame> CrewWatch::blame_thread(const Seat& seat,
                                                        const std::string& reason) {
  const std::scoped_lock lock(seat.mutex);
  if (!seat.business) return std::nullopt;
  const auto [stage, ticket] = *seat.business;
  return Blame{stage != nullptr ? *stage : "", place_of(ticket),
               "the thread that issues " + seat.device->name() + "'s work " + reason};
}

}  // namespace millrace::detail
