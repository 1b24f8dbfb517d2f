#include <thread>
#include <utility>

#include <millrace/base/detail/task_thread.hpp>
#include <millrace/pipeline/detail/resources.hpp>
#include <millrace/pipeline/detail/wrapper.hpp>
#include <millrace/pipeline/errors.hpp>

namespace millrace::detail {
namespace {

using DelayClock = std::chrono::steady_clock;

class SlowBody final : public Wrapper {
 public:
  SlowBody(std::unique_ptr<Body> inner, DelayClock::duration delay)
      : Wrapper(std::move(inner)), delay_(delay) {}

  void run(Call& call) override {
    std::this_thread::sleep_for(delay_);
    Wrapper::run(call);
  }

 private:
  DelayClock::duration delay_;
};

/// Sleeping in an asynchronous stage would hold up whichever thread called it or closes its items,
/// so each item is closed late by a thread of this body's own.
class LateBody final : public Wrapper {
 public:
  LateBody(std::unique_ptr<Body> inner, DelayClock::duration delay)
      : Wrapper(std::move(inner)), delay_(delay) {}

  void run(Call& call) override {
    Call late{.arguments = std::move(call.arguments),
              .pending = std::make_shared<Late>(*this, call.pending)};
    Wrapper::run(late);
  }

 private:
  class Late final : public Pending {
   public:
    Late(LateBody& body, std::shared_ptr<Pending> item) : body_(&body), item_(std::move(item)) {}

    const std::string& stage() const override { return item_->stage(); }
    void emit(Item output) override { item_->emit(std::move(output)); }
    void close(Item last, std::exception_ptr error) noexcept override {
      if (is_closed_.exchange(true)) return;
      error ? item_->close(nullptr, error) : body_->close_later(item_, std::move(last));
    }

   private:
    LateBody* body_;
    std::shared_ptr<Pending> item_;
    std::atomic<bool> is_closed_ = false;
  };

  void close_later(std::shared_ptr<Pending> item, Item last) {
    thread_.post([due = DelayClock::now() + delay_, item = std::move(item),
                  last = std::move(last)]() mutable {
      std::this_thread::sleep_until(due);
      item->close(std::move(last), nullptr);
    });
  }

  DelayClock::duration delay_;
  TaskThread thread_{"delay"};
};

}  // namespace

void add_delays(Plan& plan, const RunOptions& options) {
  for (const auto& [name, delay] : options.delays) {
    bool is_found = false;
    for (StagePlan& stage : plan.stages) {
      if (stage.name != name && !stage.name.starts_with(name + "[")) continue;
      is_found = true;
      stage.delay = delay;
      if (delay.count() == 0) continue;
      if (stage.is_async) {
        stage.body = std::make_unique<LateBody>(std::move(stage.body), delay);
      } else {
        stage.body = std::make_unique<SlowBody>(std::move(stage.body), delay);
      }
    }
    if (!is_found)
      throw GraphError("there is no stage '" + name + "' to delay, only " + listed_stages(plan));
  }
}

}  // namespace millrace::detail
