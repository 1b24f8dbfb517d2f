#include <chrono>
#include <utility>

#include <millrace/base/detail/task_thread.hpp>
#include <millrace/base/error.hpp>
#include <millrace/stages/detail/event_file.hpp>
#include <millrace/stages/detail/run_files.hpp>
#include <millrace/stages/detail/run_logs.hpp>
#include <millrace/stages/metrics.hpp>

namespace millrace {
namespace {

using Clock = std::chrono::steady_clock;

// Steps can be shorter than a thread's wake-up, so they are handed over many at a time.
constexpr int most_waiting = 512;
constexpr std::chrono::milliseconds longest_wait(100);

}  // namespace

// The stage is serial, so its call and its thread never use this at once.
struct Metrics::State {
  std::filesystem::path folder;
  MetricsOptions options;
  std::filesystem::file_time_type earlier_report = detail::report_time(RunFolder(folder));
  std::optional<detail::RunLogs> logs;
  std::optional<detail::EventFile> events;
  std::vector<Step> waiting;
  Clock::time_point last_write;
  std::optional<detail::TaskThread> thread;

  void write() {
    const std::vector<Step> steps = std::exchange(waiting, {});
    if (steps.empty()) return;
    for (const Step& step : steps) logs->add(step);
    logs->flush(steps.back().is_saved());
    for (const Step& step : steps) events->add(step);
    events->flush();
    for (const Step& step : steps) {
      if (options.on_step) options.on_step(step);
    }
  }
};

Metrics::Metrics(std::filesystem::path folder, MetricsOptions options)
    : state_(std::make_shared<State>(std::move(folder), std::move(options))) {}

StageOptions Metrics::options() {
  return {.capacity = most_waiting, .cures = {{"Put the logs on a faster disk"}}};
}

void Metrics::start() {
  const RunFolder folder(state_->folder);
  const std::optional<Position>& start = state_->options.start;
  if (!start && is_regular_file(folder.steps()) && file_size(folder.steps()) > 0) {
    throw InputError(folder.path().string() +
                     " holds another run; resume it, or use another folder");
  }
  state_->logs.emplace(folder, start.value_or(Position{}), state_->earlier_report);
  state_->events.emplace(folder.path());
  state_->thread.emplace("metrics");
}

void Metrics::operator()(const Step& step, const Async<>& done) {
  State* state = state_.get();
  state->waiting.push_back(step);
  const Clock::time_point now = Clock::now();
  if (!step.snapshot && std::ssize(state->waiting) < most_waiting &&
      now - state->last_write < longest_wait) {
    done.finish();
    return;
  }
  state->last_write = now;
  state->thread->post(done, [state] { state->write(); });
}

void Metrics::finish() {
  state_->write();
}

}  // namespace millrace
