// A CPU stream's events. A stream that waits for one with an error fails with it too.

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <vector>

#include <millrace/base/error.hpp>
#include <millrace/devices/cpu/stream.hpp>

namespace millrace::cpu {
namespace {

class CpuEvent final : public Event, public std::enable_shared_from_this<CpuEvent> {
 public:
  using Callback = std::function<void(std::exception_ptr)>;

  CpuEvent(Executor& owner, Timing timing) : owner_(&owner), timing_(timing) {}

  void when_done(Callback callback) const override { add({std::move(callback)}); }
  void when_done_at_leisure(Callback callback) const { add({std::move(callback), true}); }

  std::chrono::nanoseconds since(const Event& earlier) const override {
    const auto* other = dynamic_cast<const CpuEvent*>(&earlier);
    if (other == nullptr || other->owner_ != owner_ || !has_time() || !other->has_time()) {
      throw Error("since: both events must be timed, done, and of one device");
    }
    return time_ - other->time_;
  }

  /// On the owner's thread.
  void finish(const std::exception_ptr& error) {
    if (timing_ == Timing::on) time_ = std::chrono::steady_clock::now();
    error_ = error;
    std::vector<Waiter> waiters;
    {
      const std::scoped_lock lock(mutex_);
      done_.store(true, std::memory_order_release);
      waiters.swap(waiters_);
    }
    for (auto& [callback, has_leisure] : waiters) {
      if (has_leisure) {
        owner_->call_soon(std::bind_front(std::move(callback), error));
      } else {
        callback(error);
      }
    }
  }

  bool done() const { return done_.load(std::memory_order_acquire); }
  /// Only once it is done.
  const std::exception_ptr& error() const { return error_; }
  bool belongs_to(const Executor& executor) const { return owner_ == &executor; }

 private:
  struct Waiter {
    Callback callback;
    bool has_leisure = false;
  };

  void add(Waiter waiter) const {
    if (!done()) {
      const std::scoped_lock lock(mutex_);
      if (!done()) return waiters_.push_back(std::move(waiter));
    }
    waiter.callback(error_);
  }
  bool has_time() const { return timing_ == Timing::on && done(); }

  Executor* owner_;  // which a done event may outlive
  Timing timing_;
  std::chrono::steady_clock::time_point time_;
  std::exception_ptr error_;
  std::atomic<bool> done_ = false;
  mutable std::mutex mutex_;
  mutable std::vector<Waiter> waiters_;
};

class Record final : public Task {
 public:
  explicit Record(std::shared_ptr<CpuEvent> event) : event_(std::move(event)) { is_brief = true; }

  bool advance() override {
    event_->finish(nullptr);
    return true;
  }
  void drop(const std::exception_ptr& error) override { event_->finish(error); }
  void prefetch() const override { detail::fetch_lines_to_write(event_.get(), sizeof(CpuEvent)); }

 private:
  std::shared_ptr<CpuEvent> event_;
};

class Wait final : public Task {
 public:
  explicit Wait(std::shared_ptr<const CpuEvent> event) : event_(std::move(event)) {
    is_brief = true;
  }

  bool advance() override {
    if (!event_->done()) return false;
    if (event_->error()) std::rethrow_exception(event_->error());
    return true;
  }
  bool relays_errors() const override { return true; }

 private:
  std::shared_ptr<const CpuEvent> event_;
};

}  // namespace

void when_done_at_leisure(const Event& event, std::function<void(std::exception_ptr)> callback) {
  const auto* ours = dynamic_cast<const CpuEvent*>(&event);
  if (ours == nullptr) return event.when_done(std::move(callback));
  ours->when_done_at_leisure(std::move(callback));
}

EventPtr CpuStream::record(Timing timing) {
  auto event = std::make_shared<CpuEvent>(*device_->executor, timing);
  device_->executor->enqueue(kind(), Record(event));
  return event;
}

void CpuStream::wait(const Event& event) {
  Executor& executor = *device_->executor;
  const auto* ours = dynamic_cast<const CpuEvent*>(&event);
  if (ours == nullptr) throw Error("wait: a CPU stream cannot wait for another kind of device");
  if (ours->done() && !ours->error()) return;
  executor.enqueue(kind(), Wait(ours->shared_from_this()), Wake::later);
  if (!ours->belongs_to(executor)) {
    ours->when_done([waiter = executor.shared_from_this()](const auto&) { waiter->wake(); });
  }
}

}  // namespace millrace::cpu
