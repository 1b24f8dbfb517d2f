// A plug-in that makes a run stall or fail, as the variable FAULT says. Or it makes the run
// slow, with pauses of PAUSE milliseconds.

#include <atomic>
#include <cstdlib>
#include <stdexcept>
#include <string_view>

#include <unistd.h>

#include <millrace/training/plugin.hpp>

namespace {

namespace mr = millrace;

std::atomic<bool> is_past_step_five = false;
const mr::Stream* second_stream = nullptr;

[[noreturn]] void stall() {
  while (true) pause();
}

constexpr int slow_pieces = 16;

void dawdle() {
  const char* time = std::getenv("PAUSE");
  if (time != nullptr) usleep(1000 * std::strtol(time, nullptr, 10));
}

/// Its first samples are slow.
class Slow final : public mr::Dataset {
 public:
  explicit Slow(mr::DatasetPtr samples) : samples_(std::move(samples)) {}

  std::int64_t size() const override { return samples_->size(); }
  mr::Record get(std::int64_t index) const override {
    if (reads_++ < 2 * slow_pieces) dawdle();
    return samples_->get(index);
  }

 private:
  mr::DatasetPtr samples_;
  mutable std::atomic<int> reads_ = 0;
};

class Stalling final : public mr::Dataset {
 public:
  explicit Stalling(mr::DatasetPtr samples) : samples_(std::move(samples)) {}

  std::int64_t size() const override { return samples_->size(); }
  mr::Record get(std::int64_t index) const override {
    if (is_past_step_five) stall();
    return samples_->get(index);
  }

 private:
  mr::DatasetPtr samples_;
};

void meet(std::string_view fault, mr::Stream& stream) {
  if (fault == "throw") throw std::runtime_error("broken");
  if (fault == "thread") stall();
  if (fault == "op") stream.run(mr::ops::Custom{.cpu = stall});
  for (int i = 0; fault == "slow" && i < slow_pieces; ++i) {
    stream.run(mr::ops::Custom{.cpu = dawdle});
  }
}

}  // namespace

MILLRACE_PLUGIN(app) {
  const char* named = std::getenv("FAULT");
  const std::string_view fault = named != nullptr ? named : "";

  app.dataset = [fault](const mr::DatasetPtr& samples, mr::Split split) -> mr::DatasetPtr {
    if (fault == "slow" && split == mr::Split::train) return std::make_shared<Slow>(samples);
    if (fault != (split == mr::Split::train ? "read" : "test")) return samples;
    return std::make_shared<Stalling>(samples);
  };
  app.graph = [](mr::Graph& /*graph*/, const mr::Replicas& replicas) {
    second_stream = &replicas.device(1).compute_stream();
  };
  app.training = [fault](mr::Training& training, const mr::BatchShape& /*shape*/,
                         std::int64_t /*classes*/) {
    training.schedule = [plain = training.schedule](double rate, const auto& point) {
      if (point.step == 5) is_past_step_five = true;
      return plain(rate, point);
    };
    training.model.forward = [fault, plain = training.model.forward](mr::Tape& tape,
                                                                     const mr::Value& input) {
      if (is_past_step_five && &tape.stream() == second_stream) meet(fault, tape.stream());
      return plain(tape, input);
    };
  };
}
