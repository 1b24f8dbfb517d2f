#include <mutex>
#include <optional>
#include <utility>

#include <millrace/devices/backend/services.hpp>
#include <millrace/stages/detail/curve_recorder.hpp>
#include <millrace/stages/detail/device_meter.hpp>
#include <millrace/stages/detail/metric_tracker.hpp>
#include <millrace/stages/detail/pace_meter.hpp>
#include <millrace/stages/detail/replica_group.hpp>
#include <millrace/stages/readback.hpp>

namespace millrace {

// The stage is serial, so one ticket at a time uses this. Only a report may come at any time.
struct Readback::State {
  detail::ReplicaGroup* group;
  std::function<void()> stop;
  RunAhead run_ahead;
  detail::MetricTracker metrics;
  std::optional<detail::PaceMeter> meter;
  std::optional<detail::DeviceMeter> devices;
  std::optional<detail::CurveRecorder> curves;
  bool has_ended = false;
  std::mutex measuring;  // for changes to `meter`, `devices` and `curves`, and for reports

  std::mutex mutex;  // for the three below: each device reports on a thread of its own
  Issued issued;
  std::size_t events_left = 0;
  std::exception_ptr error;

  void arrive(const std::exception_ptr& failure, const Async<Step>& out);
  void finish(const Async<Step>& out);
  Pace measure(const Issued& done);
  Step read(const Issued& done);
};

namespace {

void collect_outputs(const detail::ReplicaGroup& group, const Issued& done, Step& step) {
  const detail::OutputLayout& layout = group.outputs();
  for (const ReplicaWork& work : done.work) {
    if (!work.outputs) continue;
    const NamedTensors outputs = layout.in(work.outputs, work.outputs.shape[0]);
    step.other_outputs.resize(outputs.size() - 1);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      std::vector<float>& all = i == 0 ? step.outputs : step.other_outputs[i - 1].values;
      const auto values = outputs.at(i).span<const float>();
      all.insert(all.end(), values.begin(), values.end());
    }
  }
  if (step.outputs.empty()) return;
  step.task = group.training().loss.task;
  step.output_shape = layout.first();
  for (std::size_t i = 1; i < layout.shapes.size(); ++i) {
    step.other_outputs[i - 1].name = layout.shapes.name(i);
    step.other_outputs[i - 1].shape = layout.shapes.at(i).shape;
  }
  if (const std::int64_t vocabulary = group.training().model.vocabulary; vocabulary > 0) {
    detail::drop_padding(step.outputs, layout.columns(), vocabulary);
    step.output_shape = step.output_shape.with(-1, vocabulary);
  }
}

}  // namespace

Readback::Readback(Replicas replicas, Monitor monitor, std::function<void()> stop,
                   RunAhead run_ahead)
    : DeviceStage(std::move(replicas)) {
  detail::ReplicaGroup& group = replicas_.group();
  if (!monitor.metric.empty()) group.snapshot_each_epoch();
  state_ = std::make_shared<State>(
      &group, std::move(stop), std::move(run_ahead),
      detail::MetricTracker(group.training(), group.task() == Task::classes, std::move(monitor)));
}

StageOptions Readback::options() const {
  return {.capacity = replicas_.depth(), .role = StageRole::reads_back};
}

void Readback::start() {
  const detail::ReplicaGroup& group = replicas_.group();
  state_->meter.emplace(HostClock::now());
  state_->devices.emplace(group.devices());
  const Training& training = group.training();
  state_->curves.emplace(training.model.vocabulary > 0, training.initial
                                                            ? training.initial->notes
                                                            : decltype(ModelState::notes){});
}

void Readback::finish() {
  state_->devices->stop();
  if (state_->has_ended) return;
  auto& notes = replicas_.group().cut_short_notes;
  state_->metrics.state().to_notes(notes);
  state_->curves->to_notes(notes);
}

void Readback::report(GraphReport& report) const {
  const std::scoped_lock lock(state_->measuring);
  const Pace& pace = state_->meter->pace();
  state_->devices->report(pace.steps, report);
  state_->curves->report(pace, report);
}

void Readback::operator()(const Issued& issued, const Async<Step>& out) {
  State* state = state_.get();
  state->group->tracker().wait_for(out.stage(), issued.ticket);
  state->issued = issued;
  state->events_left = issued.done.size();
  const bool may_be_late = state->meter->may_be_late(issued.ticket);
  backend::Services& services = replicas_.device(0).services();
  for (const EventPtr& event : issued.done) {
    const auto arrive = [state, out](const std::exception_ptr& failure) {
      state->arrive(failure, out);
    };
    may_be_late ? services.when_done_at_leisure(*event, arrive) : event->when_done(arrive);
  }
}

void Readback::State::arrive(const std::exception_ptr& failure, const Async<Step>& out) {
  {
    const std::scoped_lock lock(mutex);
    if (!error) error = failure;
    if (--events_left > 0) return;
  }
  finish(out);
}

void Readback::State::finish(const Async<Step>& out) {
  const Ticket ticket = issued.ticket;
  detail::ReplicaTracker& tracker = group->tracker();
  tracker.stop_waiting();
  run_ahead.note_done(RunAhead::Clock::now());
  try {
    // Leaving this scope returns the ticket's buffers, before the graph looks for free ones.
    std::optional<Step> step;
    {
      const Issued done = std::exchange(issued, {});
      if (error) std::rethrow_exception(error);
      if (!has_ended) step = read(done);
    }
    step ? out.finish(std::move(*step)) : out.finish();
  } catch (...) {
    out.fail(detail::error_at(ticket, std::current_exception(), tracker.faulty_device()));
  }
}

Pace Readback::State::measure(const Issued& done) {
  const HostClock::time_point now = HostClock::now();
  const std::scoped_lock lock(measuring);
  if (meter->restarts_at(done.ticket)) devices->restart();
  devices->add(done, now);
  Pace pace = meter->add(done, now);
  pace.busy_seconds = devices->compute_seconds();
  return pace;
}

Step Readback::State::read(const Issued& done) {
  Step step{.ticket = done.ticket, .pace = measure(done)};
  if (done.update_state) {
    step.update = metrics.add_update(done.ticket, *done.update_state.as<ops::UpdateState>(),
                                     done.learning_rate);
  }
  if (done.scores) {
    step.scores = detail::scores_with_metrics(done.scores.span<const double>(), group->training(),
                                              group->task(), group->outputs());
    metrics.add_scores(done.ticket.name, *step.scores);
  }
  collect_outputs(*group, done, step);
  if (done.ticket.phase == Phase::marker) metrics.add_marker(step);
  {
    const std::scoped_lock lock(measuring);
    curves->add(step);
  }
  if (done.ticket.phase != Phase::marker) return step;

  if (step.ticket.saves || step.ticket.shows_weights || step.is_best) {
    auto [state, arrange] = (*group)[0].replica->store().unpack(done.snapshot);
    metrics.state().to_notes(state.notes);
    // The curves take a millisecond to print, and many snapshots are never read.
    step.snapshot = Snapshot(std::move(state),
                             [arrange = std::move(arrange), curves = *curves](ModelState& whole) {
                               curves.to_notes(whole.notes);
                               arrange();
                             });
  }
  has_ended = step.ticket.ending != Ending::none;
  if (has_ended && done.ticket.ending == Ending::none) stop();
  return step;
}

}  // namespace millrace
