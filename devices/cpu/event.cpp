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

  CpuEvent(const Executor& owner, Timing timing) : owner_(&owner), timing_(timing) {}

  void when_done(Callback callback) const override {
    if (!done()) {
      const std::scoped_lock lock(mutex_);
      if (!done()) {
        callbacks_.push_back(std::move(callback));
        return;
      }
    }
    callback(error_);
  }

  std::chrono::nanoseconds since(const Event& earlier) const override {
    const auto* other = dynamic_cast<const CpuEvent*>(&earlier);
    if (other == nullptr || other->owner_ != owner_ || !has_time() || !other->has_time()) {
      throw Error("since: both events must be timed, done, and of one device");
    }
    return time_ - other->time_;
  }

  void finish(const std::exception_ptr& error) {
    if (timing_ == Timing::on) time_ = std::chrono::steady_clock::now();
    error_ = error;
    std::vector<Callback> callbacks;
    {
      const std::scoped_lock lock(mutex_);
      done_.store(true, std::memory_order_release);
      callbacks.swap(callbacks_);
    }
    for (const Callback& callback : callbacks) callback(error);
  }

  bool done() const { return done_.load(std::memory_order_acquire); }
  /// Only once it is done.
  const std::exception_ptr& error() const { return error_; }
  bool belongs_to(const Executor& executor) const { return owner_ == &executor; }

 private:
  bool has_time() const { return timing_ == Timing::on && done(); }

  const Executor* owner_;  // only ever compared: the event may outlive it
  Timing timing_;
  std::chrono::steady_clock::time_point time_;
  std::exception_ptr error_;
  std::atomic<bool> done_ = false;
  mutable std::mutex mutex_;
  mutable std::vector<Callback> callbacks_;
};

class Record final : public Task {
 public:
  explicit Record(std::shared_ptr<CpuEvent> event) : event_(std::move(event)) {}

  bool advance() override {
    event_->finish(nullptr);
    return true;
  }
  void drop(const std::exception_ptr& error) override { event_->finish(error); }

 private:
  std::shared_ptr<CpuEvent> event_;
};

class Wait final : public Task {
 public:
  explicit Wait(std::shared_ptr<const CpuEvent> event) : event_(std::move(event)) {}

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

EventPtr CpuStream::record(Timing timing) {
  auto event = std::make_shared<CpuEvent>(*device_->executor, timing);
  device_->executor->enqueue(kind(), std::make_unique<Record>(event));
  return event;
}

void CpuStream::wait(const Event& event) {
  Executor& executor = *device_->executor;
  const auto* ours = dynamic_cast<const CpuEvent*>(&event);
  if (ours == nullptr) throw Error("wait: a CPU stream cannot wait for another kind of device");
  if (ours->done() && !ours->error()) return;
  executor.enqueue(kind(), std::make_unique<Wait>(ours->shared_from_this()), Wake::later);
  if (!ours->belongs_to(executor)) {
    ours->when_done([waiter = executor.shared_from_this()](const auto&) { waiter->wake(); });
  }
}

}  // namespace millrace::cpu
