#include <algorithm>
#include <ranges>
#include <thread>
#include <utility>

#include <fmt/format.h>
#include <pthread.h>

#include <millrace/base/error.hpp>
#include <millrace/devices/simulated/timeline.hpp>

namespace millrace::simulated {

class Timeline::Mark final : public Event, public std::enable_shared_from_this<Mark> {
 public:
  Mark(std::shared_ptr<Timeline> owner, int device, Timing timing)
      : timeline(std::move(owner)), device_(device), timing_(timing) {}

  void when_done(Callback callback) const override {
    std::unique_lock lock(timeline->mutex_);
    if (!time) return callbacks.push_back(std::move(callback));
    if (!is_done()) return timeline->set_alarm(*time, {shared_from_this(), std::move(callback)});
    lock.unlock();
    callback(error);
  }

  std::chrono::nanoseconds since(const Event& earlier) const override {
    const auto* other = dynamic_cast<const Mark*>(&earlier);
    const std::scoped_lock lock(timeline->mutex_);
    if (other == nullptr || other->timeline != timeline || other->device_ != device_ ||
        !has_time() || !other->has_time()) {
      throw Error("since: both events must be timed, done, and of one device");
    }
    return *time - *other->time;
  }

  std::shared_ptr<Timeline> timeline;
  // Under the timeline's lock. The last two are held only while the time is unknown.
  mutable std::optional<Time> time;
  mutable std::exception_ptr error;
  mutable std::vector<Callback> callbacks;
  mutable std::vector<StreamId> waiters;

 private:
  bool is_done() const { return time && *time <= timeline->clock_(); }
  bool has_time() const { return timing_ == Timing::on && is_done(); }

  int device_;
  Timing timing_;
};

Timeline::Timeline(int devices, Clock clock) : clock_(std::move(clock)), members_(devices) {}

std::shared_ptr<Timeline> Timeline::start(int devices) {
  const auto timeline = std::make_shared<Timeline>(devices, std::chrono::steady_clock::now);
  const auto thread = std::make_shared<std::thread>([timeline] { timeline->serve(); });
  pthread_setname_np(thread->native_handle(), "simulation");
  return {timeline.get(), [timeline, thread](Timeline*) {
            {
              const std::scoped_lock lock(timeline->mutex_);
              timeline->is_ending_ = true;
            }
            timeline->alarm_is_sooner_.notify_one();
            // A callback may have held the last device.
            thread->get_id() == std::this_thread::get_id() ? thread->detach() : thread->join();
          }};
}

void Timeline::work(StreamId stream, Duration duration, Effect effect) {
  enqueue(stream, {.duration = duration, .effect = std::move(effect)});
}

EventPtr Timeline::record(StreamId stream, Timing timing) {
  const auto mark = std::make_shared<Mark>(shared_from_this(), stream.device, timing);
  enqueue(stream, {.records = mark});
  return mark;
}

void Timeline::wait(StreamId stream, const Event& event) {
  const auto* mark = dynamic_cast<const Mark*>(&event);
  if (mark == nullptr || mark->timeline.get() != this) {
    throw Error("wait: a simulated stream can only wait for devices that were opened with it");
  }
  enqueue(stream, {.awaits = mark->shared_from_this()});
}

void Timeline::collective(int device, const TensorView& values, Duration duration,
                          JointEffect effect) {
  enqueue({device, StreamKind::communication},
          {.duration = duration, .shares = values, .joint_effect = std::move(effect)});
}

void Timeline::fail(int device, const std::exception_ptr& error) {
  const std::scoped_lock lock(mutex_);
  drop_work(device, error);
  settle();
}

void Timeline::close(int device) {
  const std::scoped_lock lock(mutex_);
  members_[device].is_closed = true;
  pass_events(members_[device], Time::max());
  stir_collective();
  settle();
}

std::int64_t Timeline::progress(int device) {
  const std::scoped_lock lock(mutex_);
  pass_events(members_[device], clock_());
  return members_[device].reached;
}

backend::Activity Timeline::activity(int device) {
  const std::scoped_lock lock(mutex_);
  const Member& member = members_[device];
  if (member.error) return backend::Activity::idle;
  if (std::ranges::max(member.queues | std::views::transform(&Queue::free_at)) > clock_()) {
    return backend::Activity::working;
  }
  const std::deque<Entry>& held = queue({device, StreamKind::communication}).held;
  return !held.empty() && held.front().shares ? backend::Activity::waiting_for_peers
                                              : backend::Activity::idle;
}

void Timeline::deliver() {
  while (true) {
    std::unique_lock lock(mutex_);
    if (alarms_.empty() || alarms_.begin()->first > clock_()) return;
    const Alarm alarm = std::move(alarms_.extract(alarms_.begin()).mapped());
    lock.unlock();
    alarm.callback(alarm.mark->error);
  }
}

void Timeline::serve() {
  while (true) {
    deliver();
    std::unique_lock lock(mutex_);
    if (alarms_.empty() && is_ending_) return;
    if (alarms_.empty()) {
      alarm_is_sooner_.wait(lock);
    } else {
      alarm_is_sooner_.wait_until(lock, Time(alarms_.begin()->first));
    }
  }
}

void Timeline::enqueue(StreamId stream, Entry entry) {
  entry.enqueued = clock_();
  const std::scoped_lock lock(mutex_);
  Member& member = members_[stream.device];
  if (member.error) {
    if (!entry.records) return;
    entry.records->error = member.error;
    entry.records->time = entry.enqueued;
    return;
  }
  if (entry.records) pass_events(member, entry.enqueued);
  if (entry.awaits && !entry.awaits->time) entry.awaits->waiters.push_back(stream);
  std::deque<Entry>& held = queue(stream).held;
  held.push_back(std::move(entry));
  if (held.size() > 1) return;
  stirred_.push_back(stream);
  settle();
}

Timeline::Queue& Timeline::queue(StreamId stream) {
  return members_[stream.device].queues[static_cast<std::size_t>(stream.kind)];
}

void Timeline::settle() {
  while (!stirred_.empty()) {
    const StreamId stream = stirred_.back();
    stirred_.pop_back();
    while (place_first(stream)) {
    }
  }
}

bool Timeline::place_first(StreamId stream) {
  Queue& own = queue(stream);
  if (own.held.empty()) return false;
  const Entry& entry = own.held.front();
  if (entry.shares) {
    place_collective();
    return false;
  }
  if (entry.awaits) {
    if (!entry.awaits->time) return false;
    if (const std::exception_ptr error = entry.awaits->error) {
      drop_work(stream.device, error);
      return false;
    }
    own.free_at = std::max(own.free_at, *entry.awaits->time);
  }
  own.free_at = std::max(own.free_at, entry.enqueued) + entry.duration;
  if (entry.effect) entry.effect();
  if (entry.records) {
    resolve(entry.records, own.free_at);
    if (!members_[stream.device].is_closed) own.upcoming.push_back(entry.records);
  }
  own.held.pop_front();
  return true;
}

void Timeline::place_collective() {
  std::vector<int> arrived;
  std::vector<TensorView> tensors;
  std::exception_ptr error;
  Time start;
  for (int device = 0; device < devices(); ++device) {
    const Queue& own = queue({device, StreamKind::communication});
    if (!own.held.empty() && own.held.front().shares) {
      arrived.push_back(device);
      tensors.push_back(own.held.front().shares);
      start = std::max({start, own.free_at, own.held.front().enqueued});
    } else if (members_[device].error) {
      error = members_[device].error;
    } else if (members_[device].is_closed && own.held.empty()) {
      error = std::make_exception_ptr(
          Error(fmt::format("all_reduce: sim:{} was closed before it took part", device)));
    }
  }
  for (const TensorView& first = tensors.front(); const TensorView& other : tensors) {
    if (first.type == other.type && first.elements() == other.elements()) continue;
    error = std::make_exception_ptr(
        Error("all_reduce: the devices brought " + to_string(first) + " and " + to_string(other)));
  }
  if (error) {
    for (const int device : arrived) drop_work(device, error);
    return;
  }
  if (std::ssize(arrived) < devices()) return;
  for (const int device : arrived) {
    Queue& own = queue({device, StreamKind::communication});
    if (device == 0) own.held.front().joint_effect(tensors);
    own.free_at = start + own.held.front().duration;
    own.held.pop_front();
  }
  stir_collective();
}

void Timeline::resolve(const std::shared_ptr<const Mark>& mark, Time time) {
  mark->time = time;
  for (Callback& callback : std::exchange(mark->callbacks, {})) {
    set_alarm(time, {mark, std::move(callback)});
  }
  for (const StreamId waiter : std::exchange(mark->waiters, {})) stirred_.push_back(waiter);
}

void Timeline::set_alarm(Time time, Alarm alarm) {
  const auto placed = alarms_.emplace(time, std::move(alarm));
  if (placed == alarms_.begin()) alarm_is_sooner_.notify_one();
}

void Timeline::drop_work(int device, const std::exception_ptr& error) {
  Member& member = members_[device];
  if (member.error) return;
  member.error = error;
  const Time now = clock_();
  pass_events(member, now);
  for (Queue& own : member.queues) {
    for (const Entry& entry : std::exchange(own.held, {})) {
      if (entry.records) own.upcoming.push_back(entry.records);
    }
    for (const auto& mark : std::exchange(own.upcoming, {})) {
      mark->error = error;
      resolve(mark, now);
    }
  }
  for (auto& [time, alarm] : std::exchange(alarms_, {})) {
    const Time due = *alarm.mark->time;
    set_alarm(due, std::move(alarm));
  }
  stir_collective();
}

void Timeline::pass_events(Member& member, Time now) {
  for (Queue& own : member.queues) {
    for (; !own.upcoming.empty() && *own.upcoming.front()->time <= now; ++member.reached) {
      own.upcoming.pop_front();
    }
  }
}

void Timeline::stir_collective() {
  for (int device = 0; device < devices(); ++device) {
    stirred_.push_back({device, StreamKind::communication});
  }
}

}  // namespace millrace::simulated
