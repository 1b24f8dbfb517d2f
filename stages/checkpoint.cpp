#include <algorithm>
#include <utility>

#include <millrace/base/detail/heartbeat.hpp>
#include <millrace/base/detail/task_thread.hpp>
#include <millrace/base/detail/thread_time.hpp>
#include <millrace/base/error.hpp>
#include <millrace/pipeline/errors.hpp>
#include <millrace/pipeline/report.hpp>
#include <millrace/stages/checkpoint.hpp>
#include <millrace/stages/detail/checkpoint_saver.hpp>

namespace millrace {

Checkpoint::Checkpoint(std::filesystem::path folder, CheckpointOptions options)
    : folder_(std::move(folder)),
      options_(std::move(options)),
      heartbeat_(std::make_shared<detail::Heartbeat>()) {
  if (options_.keep < 0) throw InputError("the number of checkpoints to keep cannot be negative");
}

StageOptions Checkpoint::options() const {
  // Steps are small, and queue here while one is written. The pool of snapshots bounds the memory.
  return {
      .capacity = 4096,
      .after = options_.after,
      .role = StageRole::saves,
      .cures = {{.text = "Put the checkpoints on a disk that is twice as fast", .speed_up = 2}}};
}

void Checkpoint::attach(const SavedStates& states) {
  states_ = states;
  states_.collect();
}

bool Checkpoint::admit(const Step& step) const {
  const std::optional<std::int64_t> point = step.save_point();
  return !point || states_.are_complete(*point);
}

void Checkpoint::start() {
  saver_ =
      std::make_shared<detail::CheckpointSaver>(RunFolder(folder_), options_.keep, options_.budget);
  thread_ = std::make_shared<detail::TaskThread>("checkpoint");
}

void Checkpoint::operator()(const Step& step, const Async<>& done) const {
  const std::optional<std::int64_t> point = step.save_point();
  SavedStates::States stages = point ? states_.at(*point) : SavedStates::States{};
  if (saver_->repeats_start(step) || (!step.is_saved() && !saver_->is_retry_due())) {
    done.finish();
    return;
  }
  thread_->post(done, [this, step, stages = std::move(stages)]() mutable {
    const detail::Heartbeat::Listening listening(*heartbeat_);
    try {
      if (!step.is_saved()) return saver_->retry();
      auto notes = options_.notes;
      options_.bad_samples.to_notes(notes);
      saver_->save(step, [snapshot = step.snapshot, stages = std::move(stages), notes] {
        ModelState state = *snapshot;
        state.stages = stages;
        state.notes.insert(notes.begin(), notes.end());
        return state;
      });
    } catch (...) {
      throw ItemError("step " + std::to_string(step.ticket.position.steps),
                      std::current_exception());
    }
  });
}

void Checkpoint::finish() const {
  const detail::Heartbeat::Listening listening(*heartbeat_);
  saver_->finish();
}

void Checkpoint::report(GraphReport& report) const {
  const auto own = std::ranges::find(report.stages, StageRole::saves, &StageReport::role);
  if (own == report.stages.end() || !thread_ || report.seconds <= 0) return;
  const std::chrono::duration<double> on_core = thread_->submit(detail::thread_time).get();
  own->cores = on_core.count() / report.seconds;
}

std::int64_t Checkpoint::progress() const {
  return heartbeat_->count();
}

}  // namespace millrace
