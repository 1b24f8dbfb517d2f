#include <algorithm>
#include <ranges>
#include <utility>

#include <millrace/base/environment.hpp>
#include <millrace/pipeline/detail/resources.hpp>
#include <millrace/pipeline/detail/scheduler.hpp>
#include <millrace/pipeline/errors.hpp>

namespace millrace::detail {

std::exception_ptr name_error(const std::string& stage, std::int64_t number,
                              const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const ItemError& named) {
    return std::make_exception_ptr(StageError(stage, named.item(), named.cause()));
  } catch (...) {
    const std::string item = number == after_last_item ? "" : "item " + std::to_string(number);
    return std::make_exception_ptr(StageError(stage, item, error));
  }
}

Scheduler::Scheduler(const Plan& plan, std::span<const EdgePlan> edges, const RunOptions& options)
    : mutex_(is_switched_on("MILLRACE_TIME_LOCK")),
      stages_(plan.stages.size()),
      stopping_(&plan.stopping),
      threads_(options.threads),
      tuner_(options.threads, item_budget(plan, options)) {
  for (Stage& stage : stages_) {
    stage.plan = &plan.stages[index_of(stage)];
    stage.after = find_stage(plan, stage.plan->options.after);
    if (stage.after != Port::none) stages_[stage.after].followers.push_back(index_of(stage));
  }
  for (const EdgePlan& planned : edges) {
    Edge& edge = edges_.emplace_back(Edge{planned, static_cast<int>(edges_.size())});
    stages_[edge.producer].outputs.push_back(&edge);
    stages_[edge.consumer].inputs.push_back(&edge);
    ++stages_[edge.consumer].empty_inputs;
    if (edge.feedback == nullptr) continue;
    for (const Item& item : edge.feedback->initial) push(edge).item = item;
  }
  set_up_memory(plan, options);
  set_up_meters(options);
}

void Scheduler::review(Actions& actions) {
  const std::scoped_lock lock(mutex_);
  for (const Stage& stage : stages_) mark(index_of(stage));
  settle(actions, Clock::now());
  if (actions.empty()) break_deadlock(actions);
}

void Scheduler::arrive(const Message& message, Actions& actions) {
  message.slot->item = message.item;
  const Handover::State before = message.slot->arrival.finish();
  if (before == Handover::State::cancelled) message.slot->item.reset();
  if (before == Handover::State::awaited) look_again(edges_[message.edge].consumer, actions);
}

void Scheduler::handed_off(int stage, Actions& actions) {
  if (stages_[stage].hand_off.finish() == Handover::State::awaited) look_again(stage, actions);
}

void Scheduler::look_again(int stage, Actions& actions) {
  const Clock::time_point now = Clock::now();
  const std::scoped_lock lock(mutex_);
  mark(stage);
  settle(actions, now);
}

void Scheduler::emit(StageJob& job, Output output, Actions& actions) {
  const Clock::time_point now = Clock::now();
  const std::scoped_lock lock(mutex_);
  add_output(stages_[job.stage], job, std::move(output));
  mark(job.stage);
  settle(actions, now);
}

void Scheduler::complete(StageJob& job, std::vector<Output> outputs,
                         const std::exception_ptr& error, const CallTime& call, Actions& actions) {
  const std::scoped_lock lock(mutex_);
  Stage& stage = stages_[job.stage];
  bool is_item = !job.is_finish;
  if (error) {
    fail(stage, job.is_finish ? after_last_item : job.number, error, actions);
  } else if (stage.inputs.empty() && outputs.empty() && !job.is_finish) {
    --stage.started;  // the source's call that found nothing was no item
    is_item = false;
    close(stage, actions);
  }
  for (Output& output : outputs) add_output(stage, job, std::move(output));
  settle_memory(stage, job);
  job.done = !job.is_paused;
  --stage.running;
  record_call(stage, job, call, is_item);

  for (const int follower : stage.followers) mark(follower);
  mark(job.stage);
  ask_refusers(actions);
  settle(actions, call.ended);
}

// Mostly they refuse again, and then nothing else about them has changed.
void Scheduler::ask_refusers(Actions& actions) {
  for (const int index : refusers_) {
    Stage& stage = stages_[index];
    if (!stage.refused || stage.marked) continue;
    const std::int64_t started = stage.started;
    start_jobs(stage, actions);
    if (!stage.refused || stage.started != started) mark(index);
  }
}

void Scheduler::add_output(Stage& stage, StageJob& job, Output output) {
  stage.meter.add_output(output.bytes);
  if (stage.plan->output.chunk != nullptr) output.chunk_bytes = output.bytes;
  charge(stage, output.chunk_bytes);
  job.outputs.push_back(std::move(output));
}

void Scheduler::mark(int stage) {
  if (!std::exchange(stages_[stage].marked, true)) marked_.push_back(stage);
}

// The clock may have been read before the lock was taken.
void Scheduler::settle(Actions& actions, Clock::time_point read) {
  const Clock::time_point now = settled_ = std::max(settled_, read);
  watch_buffers();
  if (now >= next_tuning_) tune(now);
  while (!marked_.empty()) {
    Stage& stage = stages_[marked_.back()];
    marked_.pop_back();
    stage.marked = false;
    if (stage.ended) continue;

    deliver(stage, actions);
    resume_jobs(stage, actions);
    start_jobs(stage, actions);
    close_if_drained(stage, actions);
    end_if_idle(stage, actions);
    record_state(stage, now);
  }
  post_charges();
}

// Sends outputs while their edges have room, and retires the jobs that have none left.
void Scheduler::deliver(Stage& stage, Actions& actions) {
  stage.stuck = false;
  for (auto job = stage.jobs.begin(); job != stage.jobs.end();) {
    for (; job->delivered < job->outputs.size(); ++job->delivered) {
      Output& output = job->outputs[job->delivered];
      if (job->number >= stage.failed_at) {
        actions.discard.push_back(std::move(output.item));
      } else if (!send(stage, output, actions)) {
        stage.stuck = true;
        return;
      }
      charge(stage, -output.chunk_bytes);
    }
    if (job->done) {
      job = stage.jobs.erase(job);
    } else if (stage.plan->options.order == Order::kept) {
      return;
    } else {
      ++job;
    }
  }
}

bool Scheduler::send(Stage& stage, Output& output, Actions& actions) {
  const auto takes = [&](const Edge* edge) {
    return !edge->abandoned && (edge->branch == Port::none || edge->branch == output.branch);
  };
  for (const Edge* edge : stage.outputs) {
    if (takes(edge) && std::ssize(edge->queue) >= edge->capacity) return false;
  }
  for (Edge* edge : stage.outputs) {
    if (!takes(edge)) continue;
    EdgeSlot& slot = push(*edge);
    slot.chunk_bytes = output.chunk_bytes;
    slot.arrival.begin();
    charge(stages_[edge->consumer], output.chunk_bytes);
    stages_[edge->consumer].meter.add_input(output.bytes);
    edge->peak = std::max(edge->peak, static_cast<int>(edge->queue.size()));
    mark(edge->consumer);
    // The first edge takes the item, and the others share it.
    Item item = output.item ? std::move(output.item) : actions.send.back().item;
    actions.send.push_back({edge->index, &slot, std::move(item)});
  }
  if (output.item) actions.discard.push_back(std::move(output.item));
  return true;
}

EdgeSlot& Scheduler::push(Edge& edge) {
  Stage& consumer = stages_[edge.consumer];
  ++consumer.queued;
  if (edge.queue.empty()) --consumer.empty_inputs;
  return edge.queue.append();
}

void Scheduler::pop(Edge& edge) {
  edge.queue.erase(edge.queue.begin());
  Stage& consumer = stages_[edge.consumer];
  --consumer.queued;
  if (edge.queue.empty()) ++consumer.empty_inputs;
  // The room matters to a producer that holds outputs back, and an empty edge to the tuner.
  const Stage& producer = stages_[edge.producer];
  if (producer.stuck || std::ssize(producer.jobs) > producer.running ||
      (producer.is_tuned && edge.queue.empty())) {
    mark(edge.producer);
  }
}

// The handovers come last, since each one that is awaited takes the lock once more. The last edge's
// message mostly arrives last.
bool Scheduler::can_start(Stage& stage) {
  const auto has_arrived = [](Edge* edge) {
    return edge->queue.front().arrival.is_done_or_await();
  };
  return !stage.closing && stage.empty_inputs == 0 && has_room(stage) && has_turn(stage) &&
         stage.hand_off.is_done_or_await() &&
         std::ranges::all_of(stage.inputs | std::views::reverse, has_arrived);
}

bool Scheduler::has_room(const Stage& stage) const {
  if (stage.running >= open_concurrency(stage) || stage.paused > 0) return false;
  const std::int64_t extra_jobs = std::ssize(stage.jobs) - stage.setting.concurrency;
  if (stage.setting.backlog > 0 && extra_jobs < stage.setting.backlog) return true;
  if (stage.stuck) return false;
  if (extra_jobs < 0) return true;
  return extra_jobs < stage.plan->options.capacity &&
         std::ranges::all_of(
             stage.outputs,
             [&](const Edge* edge) {
               return extra_jobs + std::ssize(edge->queue) < edge->capacity;
             });
}

// Whether the stage that this one runs after is done with the next item.
bool Scheduler::has_turn(const Stage& stage) const {
  if (stage.after == Port::none) return true;
  const Stage& leader = stages_[stage.after];
  if (leader.ended && !error_) return true;
  const auto unfinished = std::ranges::find(leader.jobs, false, &StageJob::done);
  const std::int64_t done = unfinished == leader.jobs.end() ? leader.started : unfinished->number;
  return stage.started < std::min(done, leader.failed_at);
}

// Whether the stage has edges that lead on, and all their consumers have closed.
bool Scheduler::is_unread(const Stage& stage) {
  auto onward =
      stage.outputs | std::views::filter([](Edge* edge) { return edge->feedback == nullptr; });
  return !onward.empty() && std::ranges::all_of(onward, &Edge::abandoned);
}

bool Scheduler::admits(Stage& stage, Actions& actions) {
  static const Item none;
  const bool is_source = stage.inputs.empty();
  if (!is_source && (stage.inputs.size() > 1 || stage.plan->arguments[0].gather != nullptr)) {
    return true;
  }
  try {
    stage.refused =
        !stage.plan->body->admit(is_source ? none : stage.inputs[0]->queue.front().item);
    if (stage.refused && std::ranges::count(refusers_, index_of(stage)) == 0) {
      refusers_.push_back(index_of(stage));
    }
    return !stage.refused;
  } catch (...) {
    fail(stage, stage.started, std::current_exception(), actions);
    return false;
  }
}

void Scheduler::start_jobs(Stage& stage, Actions& actions) {
  const bool is_futile = error_ && (stage.failed_at != INT64_MAX || is_unread(stage));
  if (is_futile || (stage.inputs.empty() && (*stopping_ || error_))) close(stage, actions);
  stage.refused = false;
  while (can_start(stage) && admits(stage, actions)) {
    StageJob& job = launch(stage, actions);
    ++stage.started;
    if (stage.plan->is_async) stage.hand_off.begin();
    if (stage.grant) job.quota.emplace(memory_, grant_for(stage, job), 0);
    for (Edge* edge : stage.inputs) {
      job.input_bytes += edge->queue.front().chunk_bytes;
      job.inputs.push_back(std::move(edge->queue.front().item));
      pop(*edge);
    }
  }
}

StageJob& Scheduler::launch(Stage& stage, Actions& actions) {
  StageJob& job = stage.jobs.append();
  // Of an earlier job, only the vectors' memory stays.
  job.inputs.clear();
  job.outputs.clear();
  job = {.stage = index_of(stage),
         .number = stage.started,
         .inputs = std::move(job.inputs),
         .outputs = std::move(job.outputs)};
  job.is_aside = stage.setting.is_aside;
  job.is_brief = is_brief_input(stage);
  job.is_sampled = stage.meter.samples(job.number);
  stage.peak_jobs = std::max(stage.peak_jobs, static_cast<int>(stage.jobs.size()));
  ++stage.running;
  actions.launch.push_back(&job);
  return job;
}

void Scheduler::close_if_drained(Stage& stage, Actions& actions) {
  if (stage.closing || !stage.follows_ended) return;
  const Edge* drained = nullptr;
  const Edge* waiting = nullptr;
  bool is_open = false;
  for (const Edge* edge : stage.inputs) {
    const bool ended = stages_[edge->producer].ended;
    if (ended && edge->queue.empty()) drained = edge;
    if (edge->feedback != nullptr) continue;
    if (!edge->queue.empty()) waiting = edge;
    is_open = is_open || !ended;
  }
  const bool lost_leader =
      stage.after != Port::none && stages_[stage.after].ended && !has_turn(stage);
  if (lost_leader || (drained != nullptr && (error_ || *stopping_))) {
    close(stage, actions);
  } else if (drained != nullptr && waiting != nullptr) {
    const GraphError uneven("'" + stages_[drained->producer].plan->name + "' has ended, but '" +
                            stages_[waiting->producer].plan->name + "' has more items to join");
    fail(stage, stage.started, std::make_exception_ptr(uneven), actions);
  } else if (drained != nullptr && !is_open) {
    close(stage, actions);
  }
}

void Scheduler::close(Stage& stage, Actions& actions) {
  if (std::exchange(stage.closing, true)) return;
  stage.refused = false;
  for (Edge* edge : stage.inputs) {
    edge->abandoned = true;
    while (!edge->queue.empty()) {
      EdgeSlot& slot = edge->queue.front();
      if (!slot.arrival.cancel()) actions.discard.push_back(std::move(slot.item));
      charge(stage, -slot.chunk_bytes);
      pop(*edge);
    }
    mark(edge->producer);
  }
}

void Scheduler::end_if_idle(Stage& stage, Actions& actions) {
  if (!stage.closing || !stage.jobs.empty() || !stage.hand_off.is_done_or_await()) return;
  if (stage.failed_at == INT64_MAX && !std::exchange(stage.finish_called, true)) {
    StageJob& job = launch(stage, actions);
    job.is_finish = true;
    job.run_has_failed = error_ != nullptr;
    return;
  }
  stage.ended = true;
  const auto tell = [this](int next) {
    stages_[next].follows_ended = true;
    mark(next);
  };
  for (const Edge* edge : stage.outputs) tell(edge->consumer);
  for (const int follower : stage.followers) tell(follower);
}

// Items before `number` still go on, so what a failed run leaves behind does not depend on timing.
void Scheduler::fail(Stage& stage, std::int64_t number, const std::exception_ptr& error,
                     Actions& actions) {
  if (!error_ || (failed_stage_ == &stage && number < stage.failed_at)) {
    error_ = name_error(stage.plan->name, number, error);
    failed_stage_ = &stage;
  }
  stage.failed_at = std::min(stage.failed_at, number);
  close(stage, actions);
  for (const Stage& other : stages_) mark(index_of(other));
}

std::vector<RunningJob> Scheduler::running_jobs() {
  using enum RunningJob::Place;
  const std::scoped_lock lock(mutex_);
  std::vector<RunningJob> running;
  for (Stage& stage : stages_) {
    // An asynchronous call may outlast its job.
    const bool is_in_call = !stage.hand_off.is_done();
    bool call_is_listed = !is_in_call;
    for (StageJob& job : stage.jobs) {
      if (job.done || job.is_paused) continue;
      const bool is_handing_off = is_in_call && job.number + 1 == stage.started;
      const bool is_called = !stage.plan->is_async || job.is_finish || is_handing_off;
      const bool has_begun = std::atomic_ref(job.has_begun).load(std::memory_order_relaxed);
      const std::size_t samples = std::atomic_ref(job.samples).load(std::memory_order_relaxed);
      const RunningJob::Place place = is_called ? in_call : elsewhere;
      running.push_back({job.stage, job.is_finish ? after_last_item : job.number,
                         has_begun ? place : queued, job.outputs.size() + samples});
      call_is_listed = call_is_listed || is_handing_off;
    }
    if (!call_is_listed) running.push_back({index_of(stage), stage.started - 1});
  }
  return running;
}

std::exception_ptr Scheduler::fail_stalled(const RunningJob& job, const std::exception_ptr& error) {
  const std::scoped_lock lock(mutex_);
  Stage& stage = stages_[job.stage];
  stage.failed_at = std::min(stage.failed_at, job.number);
  for (const Stage& other : stages_) mark(index_of(other));
  if (error_) return error_;
  error_ = error;
  return nullptr;
}

void Scheduler::check_outcome() {
  const std::scoped_lock lock(mutex_);
  if (error_) std::rethrow_exception(error_);
  std::string stalled;
  for (const Stage& stage : stages_) {
    if (stage.ended) continue;
    const char* need = stage.refused ? "a buffer" : "input";
    stalled += (stalled.empty() ? "'" : ", '") + stage.plan->name + "' waits for " +
               (stage.stuck ? "room" : need);
  }
  if (!stalled.empty()) throw GraphError("the graph has stalled: " + stalled);
}

}  // namespace millrace::detail
