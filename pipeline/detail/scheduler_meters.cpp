// The scheduler's part in measuring and tuning.

#include <algorithm>

#include <millrace/base/detail/core_claim.hpp>
#include <millrace/pipeline/detail/resources.hpp>
#include <millrace/pipeline/detail/scheduler.hpp>

namespace millrace::detail {

void Scheduler::set_up_meters(const RunOptions& options) {
  for (Stage& stage : stages_) {
    const StagePlan& plan = *stage.plan;
    stage.buffers = plan.body->buffers();
    if (stage.buffers != nullptr && stage.buffers->readers > 0) feeder_ = &stage;

    const int concurrency = initial_concurrency(plan, options);
    stage.setting = {.concurrency = concurrency,
                     .is_aside = !plan.is_async && concurrency > options.threads};
    stage.meter = StageMeter(began_, plan.is_async ? 1 : concurrency, plan.is_async);

    const bool is_open = plan.options.concurrency == all_threads && !plan.is_async;
    StageLimits limits{.tunes_concurrency = is_open && !options.concurrency.contains(plan.name),
                       .tunes_backlog = is_open,
                       .waits = plan.options.waits && !plan.is_async,
                       .cuts_chunks = stage.grant.has_value(),
                       .outputs_held = concurrency > 1 ? plan.options.capacity : 0};
    for (const Edge* edge : stage.outputs) limits.outputs_held += edge->capacity;
    if (stage.buffers != nullptr) {
      stage.setting.depth = stage.buffers->depth;
      limits.most_depth = stage.buffers->most;
    }
    stage.is_tuned = limits.is_tunable();
    tuner_.add(stage.setting, limits);
  }
  if (options.tunes) next_tuning_ = began_;
  if (options.traces) spans_.emplace();
}

// How many items the readers of the buffers have each; -1 if the stage does not lead to any.
int Scheduler::steps_in_hand(const Stage& stage) const {
  return feeder_ != nullptr && &stage <= feeder_ ? steps_in_hand_ : -1;
}

// By the mean, since the last call may have been pre-empted.
bool Scheduler::is_brief_input(const Stage& stage) const {
  constexpr double longest_seconds = 200e-6;
  const StageTotals& totals = stage.meter.totals();
  return steps_in_hand(stage) >= 0 && !stage.closing && !stage.setting.is_aside &&
         totals.worked < longest_seconds * static_cast<double>(totals.items);
}

int Scheduler::open_concurrency(const Stage& stage) const {
  return stage.setting.concurrency - (steps_in_hand(stage) > 1 ? stage.setting.resting : 0);
}

void Scheduler::record_call(Stage& stage, StageJob& job, CallTime call, bool is_item) {
  if (spans_ && (is_item || call.ended - call.began > std::chrono::milliseconds(1))) {
    spans_->add(job.stage, call);
  }
  // The calls for one chunk count as one.
  call.began -= job.earlier_time;
  if (call.awake) *call.awake += job.earlier_awake;
  call.on_core += job.earlier_on_core;
  if (!job.is_paused) return stage.meter.add_call(call, is_item);
  job.earlier_time = call.ended - call.began;
  job.earlier_awake = call.awake.value_or(Clock::duration());
  job.earlier_on_core = call.on_core;
}

void Scheduler::record_state(Stage& stage, Clock::time_point now) {
  StageState state{.is_refused = stage.refused, .queued = stage.queued};
  const bool has_input = !stage.closing && stage.empty_inputs == 0;
  const bool waits = stage.stuck || stage.refused || stage.paused > 0;
  if (stage.plan->is_async) {
    state.is_outstanding = stage.running > 0;
    state.blocked = stage.running == 0 && waits ? 1 : 0;
  } else {
    state.concurrency = std::max(stage.setting.concurrency, stage.running);
    state.is_limited = has_input && stage.running >= open_concurrency(stage);
    state.is_full = has_input && !state.is_limited && stage.paused == 0 && !has_room(stage);
    // Concurrency rests only while the stage is ahead.
    if (waits || state.is_full || state.is_limited)
      state.blocked = state.concurrency - stage.running;
  }
  const auto is_dry = [](const Edge* edge) { return edge->queue.empty(); };
  state.is_awaited = stage.is_tuned && steps_in_hand(stage) < 1 &&
                     (stage.outputs.empty() || std::ranges::any_of(stage.outputs, is_dry));
  stage.meter.set(now, state);
}

// Only a device with short steps claims its core.
bool Scheduler::can_stay_ahead(int filled) const {
  if (next_tuning_ == Clock::time_point::max() || !is_core_claimed(settled_)) return false;
  if (input_is_ahead_) return filled > 1;
  if (filled < std::max(feeder_->buffers->depth / 2, 4)) return false;
  double worked = 0;
  for (int stage = 0; stage <= index_of(*feeder_); ++stage)
    worked += stages_[stage].meter.totals().worked;
  return worked < seconds_of(settled_ - began_);
}

void Scheduler::watch_buffers() {
  if (feeder_ == nullptr) return;
  const Buffers& buffers = *feeder_->buffers;
  const int filled = buffers.filled.load(std::memory_order_relaxed) / buffers.readers;
  if (const bool is_ahead = can_stay_ahead(filled); is_ahead != input_is_ahead_)
    input_is_ahead_ = is_ahead;
  const int steps = std::min(filled, 2);
  if (std::exchange(steps_in_hand_, steps) == steps) return;
  for (int stage = 0; stage <= index_of(*feeder_); ++stage) mark(stage);
}

void Scheduler::tune(Clock::time_point now) {
  next_tuning_ = now + std::chrono::milliseconds(10);
  for (Stage& stage : stages_) {
    if (stage.ended) continue;
    const int index = index_of(stage);
    if (stage.is_tuned) record_state(stage, now);
    tuner_.observe(index, seconds_of(now - began_), stage.meter.totals());
    if (!stage.is_tuned || stage.setting == tuner_.setting(index)) continue;
    stage.setting = tuner_.setting(index);
    if (stage.buffers != nullptr) stage.buffers->depth = stage.setting.depth;
    mark(index);
  }
}

StageReport Scheduler::report_of(const Stage& stage) const {
  const StagePlan& plan = *stage.plan;
  StageReport row{plan.name, stage.started};
  row.role = plan.options.role;
  row.cures = plan.options.cures;
  row.find_cures = plan.options.find_cures;
  if (plan.options.store) row.store = plan.options.store();
  row.delay = seconds_of(plan.delay);
  row.may_wait = plan.options.waits;
  row.is_fixed = !tuner_.limits(index_of(stage)).tunes_concurrency;
  row.is_aside = stage.setting.is_aside;
  row.is_async = plan.is_async;
  row.is_parallel = plan.options.concurrency != 1;
  row.concurrency = stage.setting.concurrency;
  row.capacity = stage.inputs.empty() ? 0 : plan.options.capacity;
  double bytes = stage.peak_jobs * stage.meter.mean_output_bytes();
  for (const Edge* edge : stage.inputs) {
    const Stage& producer = stages_[edge->producer];
    (edge->feedback != nullptr ? row.feedback : row.inputs).push_back(producer.plan->name);
    row.peak_queued = std::max(row.peak_queued, edge->peak);
    bytes += edge->peak * producer.meter.mean_output_bytes();
  }
  row.bytes = static_cast<std::int64_t>(bytes);
  if (stage.buffers != nullptr) row.bytes += stage.buffers->bytes * stage.buffers->most;
  stage.meter.fill(row);
  return row;
}

std::optional<LockUse> Scheduler::lock_use() const {
  return mutex_.is_timed() ? std::optional(mutex_.use()) : std::nullopt;
}

GraphReport Scheduler::report() {
  const CoreReport cores = core_meter_.report();
  std::unique_lock lock(mutex_);
  const Clock::time_point now = settled_ = Clock::now();
  GraphReport report{
      .seconds = seconds_of(now - began_), .threads = threads_, .cores = cores, .began = began_};
  for (Stage& stage : stages_) {
    record_state(stage, now);
    report.stages.push_back(report_of(stage));
  }
  lock.unlock();
  if (!stages_.empty()) report.rate = report.stages.back().items_per_second;
  if (spans_) spans_->fill(report, began_);
  return report;
}

}  // namespace millrace::detail
