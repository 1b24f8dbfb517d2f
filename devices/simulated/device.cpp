#include <algorithm>
#include <atomic>
#include <utility>
#include <variant>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/devices/backend/op_cost.hpp>
#include <millrace/devices/backend/warm_up.hpp>
#include <millrace/devices/simulated/device.hpp>
#include <millrace/devices/simulated/memory.hpp>
#include <millrace/devices/simulated/step_budget.hpp>
#include <millrace/devices/simulated/timeline.hpp>

namespace millrace::simulated {
namespace {

constexpr double pcie_bytes_a_second = 25e9;

/// On the card that the estimates assume.
Seconds kernel_time(backend::Cost cost) {
  constexpr double least = 2e-6;
  constexpr double bytes_a_second = 2e12;
  constexpr double flops_a_second = 400e12;
  return Seconds(least + std::max(cost.bytes / bytes_a_second, cost.flops / flops_a_second));
}

/// What the streams of one device share.
struct Card {
  int rank;
  Simulation simulation;
  std::shared_ptr<Memory> memory;
  std::shared_ptr<Timeline> timeline;
};

/// An op, or a copy between the host and the device, whose time is not the step's to share out.
struct Work {
  Seconds time;
  bool is_estimate;
  Effect effect;
};

using Command = std::variant<Work, std::optional<backend::Section>>;

Duration rounded(Seconds time) {
  return std::chrono::round<Duration>(time);
}

class SimulatedStream final : public Stream {
 public:
  SimulatedStream(const Card& card, StreamKind kind)
      : Stream(kind), card_(&card), id_{card.rank, kind}, budget_(card.simulation.step) {}

  EventPtr record(Timing timing) override {
    refuse_in_recording("record an event");
    return card_->timeline->record(id_, timing);
  }

  void wait(const Event& event) override {
    refuse_in_recording("wait for an event");
    card_->timeline->wait(id_, event);
  }

  void submit(Command command) {
    if (recorded_) return recorded_->push_back(std::move(command));
    const Seconds time = time_of(command);
    if (auto* work = std::get_if<Work>(&command)) {
      card_->timeline->work(id_, rounded(time), std::move(work->effect));
    }
  }

  void begin_capture() {
    refuse_in_recording("start another");
    recorded_.emplace();
  }
  std::vector<Command> end_capture() { return std::exchange(recorded_, std::nullopt).value(); }

  /// All of it reaches the timeline at once, as a CUDA graph does.
  void replay(const std::vector<Command>& commands, const Effect& effects) {
    refuse_in_recording("replay another");
    Seconds time{};
    for (const Command& command : commands) time += time_of(command);
    card_->timeline->work(id_, rounded(time), effects);
  }

 private:
  void enqueue(ops::Any any) override {
    any.visit([this, memory = card_->memory.get()](const auto& op) {
      Effect effect;
      if constexpr (requires { memory->apply(op); }) effect = [memory, op] { memory->apply(op); };
      submit(Work{kernel_time(backend::Cost::of(op)), true, std::move(effect)});
    });
  }

  void enqueue_copy(const void* from, void* to, std::size_t bytes) override {
    Memory* memory = card_->memory.get();
    const auto size = static_cast<double>(bytes);
    if (memory->pinned_around(from))
      return submit(Work{Seconds(size / pcie_bytes_a_second), false});
    const std::shared_ptr<void> host = memory->pinned_around(to);
    submit(Work{host ? Seconds(size / pcie_bytes_a_second) : kernel_time({2 * size}), !host,
                [=] { memory->copy(from, to, bytes, host != nullptr); }});
  }

  // In a ring of n, each device sends n - 1 of n parts twice: to sum them, then to share the sums.
  void enqueue_all_reduce(const TensorView& values) override {
    const double devices = card_->timeline->devices();
    const double gigabits =
        2 * (devices - 1) / devices * static_cast<double>(values.bytes()) * 8e-9;
    const double link = card_->simulation.gigabits_per_second;
    card_->timeline->collective(
        id_.device, values, rounded(Seconds(link > 0 ? gigabits / link : 0)),
        [memory = card_->memory.get()](const auto& tensors) { memory->sum(tensors); });
  }

  Seconds time_of(const Command& command) {
    const auto* work = std::get_if<Work>(&command);
    if (work == nullptr) {
      budget_.announce(std::get<1>(command));
      return {};
    }
    const Seconds time = work->is_estimate ? budget_.charge(work->time) : work->time;
    return backend::WarmUp::is_on() ? Seconds{} : time;
  }

  void refuse_in_recording(const char* action) const {
    if (recorded_) throw Error(fmt::format("a recording cannot {}", action));
  }

  const Card* card_;
  StreamId id_;
  StepBudget budget_;
  std::optional<std::vector<Command>> recorded_;
};

class SimulatedRecording final : public backend::Recording {
 public:
  SimulatedRecording(SimulatedStream& stream, std::vector<Command> commands)
      : stream_(&stream), commands_(std::move(commands)) {
    const auto effects = std::make_shared<std::vector<Effect>>();
    for (Command& command : commands_) {
      auto* work = std::get_if<Work>(&command);
      if (work != nullptr && work->effect) effects->push_back(std::move(work->effect));
    }
    effects_ = [effects] {
      for (const Effect& effect : *effects) effect();
    };
  }

  void replay() override { stream_->replay(commands_, effects_); }

 private:
  SimulatedStream* stream_;
  std::vector<Command> commands_;
  Effect effects_;
};

class SimulatedDevice final : public Device, backend::Services {
 public:
  explicit SimulatedDevice(Card card) : card_(std::move(card)) {}
  ~SimulatedDevice() override { card_.timeline->close(card_.rank); }

  DeviceKind kind() const override { return DeviceKind::simulated; }
  std::string name() const override { return fmt::format("sim:{}", card_.rank); }

  std::string description() const override {
    const double link = card_.simulation.gigabits_per_second;
    return fmt::format("simulated, {:g} ms a step, {}", card_.simulation.step.count() * 1e3,
                       link > 0 ? fmt::format("{:g} Gbit/s link", link) : "unlimited link");
  }

  DeviceCounters counters() const override { return {.allocations = allocations_}; }

  Stream& copy_stream() override { return copy_; }
  Stream& compute_stream() override { return compute_; }
  Stream& communication_stream() override { return communication_; }

  void abort(const std::string& reason) override {
    card_.timeline->fail(card_.rank,
                         std::make_exception_ptr(Error(name() + " was aborted: " + reason)));
  }

  backend::Services& services() override { return *this; }

 private:
  void announce(const std::optional<backend::Section>& section) override {
    compute_.submit(section);
  }
  bool can_record() const override { return true; }
  void begin_recording() override { compute_.begin_capture(); }
  std::unique_ptr<backend::Recording> end_recording() override {
    std::vector<Command> commands = compute_.end_capture();
    if (commands.empty()) return nullptr;
    return std::make_unique<SimulatedRecording>(compute_, std::move(commands));
  }
  std::int64_t progress() const override { return card_.timeline->progress(card_.rank); }
  backend::Activity activity() const override { return card_.timeline->activity(card_.rank); }

  std::shared_ptr<void> allocate_bytes(std::size_t bytes) override {
    return hand_out(card_.memory->reserve(bytes));
  }
  std::shared_ptr<void> allocate_pinned_bytes(std::size_t bytes) override {
    return hand_out(card_.memory->pin(bytes));
  }
  std::shared_ptr<void> hand_out(const std::shared_ptr<void>& memory) {
    ++allocations_;
    return {std::make_shared<std::pair<std::shared_ptr<Device>, std::shared_ptr<void>>>(
                shared_from_this(), memory),
            memory.get()};
  }

  Card card_;
  SimulatedStream copy_{card_, StreamKind::copy};
  SimulatedStream compute_{card_, StreamKind::compute};
  SimulatedStream communication_{card_, StreamKind::communication};
  std::atomic<std::int64_t> allocations_ = 0;
};

}  // namespace

Devices open(int count, const Simulation& simulation) {
  constexpr std::chrono::hours longest_step(24);
  if (!(simulation.step.count() > 0 && simulation.step < longest_step)) {
    throw InputError(
        fmt::format("a simulated step must take more than 0 s and under a day, not {} s",
                    simulation.step.count()));
  }
  if (!(simulation.gigabits_per_second >= 0)) {
    throw InputError(fmt::format("a simulated link cannot carry {} Gbit/s; pass 0 for no limit",
                                 simulation.gigabits_per_second));
  }
  return open_on(Timeline::start(count), simulation);
}

Devices open_on(const std::shared_ptr<Timeline>& timeline, const Simulation& simulation) {
  const auto memory = std::make_shared<Memory>();
  Devices devices;
  for (int rank = 0; rank < timeline->devices(); ++rank) {
    devices.push_back(std::make_shared<SimulatedDevice>(Card{rank, simulation, memory, timeline}));
  }
  return devices;
}

}  // namespace millrace::simulated
