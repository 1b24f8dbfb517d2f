#include <array>
#include <cstddef>
#include <deque>
#include <memory_resource>
#include <optional>
#include <utility>

#include <fmt/format.h>
#include <oneapi/tbb/flow_graph.h>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_scheduler_observer.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

#include <millrace/base/notice.hpp>
#include <millrace/pipeline/detail/brief_calls.hpp>
#include <millrace/pipeline/detail/executor.hpp>
#include <millrace/pipeline/detail/reporting.hpp>
#include <millrace/pipeline/detail/sample_counter.hpp>
#include <millrace/pipeline/detail/scheduler.hpp>
#include <millrace/pipeline/detail/side_threads.hpp>
#include <millrace/pipeline/detail/watchdog.hpp>
#include <millrace/pipeline/errors.hpp>
#include <millrace/pipeline/threads.hpp>

namespace millrace::detail {
namespace {

namespace flow = tbb::flow;

using WorkNode = flow::function_node<StageJob*>;
// A lightweight node runs in the thread that feeds it, so a hand-off never waits for a worker.
using HandOffNode = flow::async_node<StageJob*, flow::continue_msg, flow::queueing_lightweight>;
using Outlet = flow::broadcast_node<Message>;
using Inlet = flow::function_node<Message, flow::continue_msg, flow::queueing_lightweight>;

/// The actions that this thread has yet to perform, and for whom.
struct PendingActions {
  const void* executor = nullptr;
  Actions* actions = nullptr;
};
thread_local PendingActions pending_actions;

/// While a thread runs stages it has long slices, so that a device's thread need not wait for it.
class LongSlices final : public tbb::task_scheduler_observer {
 public:
  explicit LongSlices(tbb::task_arena& arena) : task_scheduler_observer(arena) {
#ifdef __SANITIZE_ADDRESS__
    // The last worker to leave the arena frees TBB's record of an observer, and may not have left
    // at exit. Only TBB's own allocator points to the record, so it would be reported as a leak.
    const __lsan::ScopedDisabler is_no_leak;
#endif
    observe(true);
  }
  ~LongSlices() override { observe(false); }

  void on_scheduler_entry(bool /*is_worker*/) override {
    request_time_slice(std::chrono::milliseconds(4));
  }
  void on_scheduler_exit(bool /*is_worker*/) override { request_time_slice({}); }
};

/// A stage is a node that calls it, and an edge joins an outlet of its producer to an inlet of its
/// consumer. Nothing enters a node without the scheduler's credit, so none ever queues.
class Executor {
 public:
  Executor(const Plan& plan, std::span<const EdgePlan> edges, const RunOptions& options);

  void run(GraphReport& report, Watchdog& watchdog);

 private:
  class Outstanding;

  struct Nodes {
    std::optional<WorkNode> work;
    std::optional<HandOffNode> hand_off;
  };

  template <class Change>
  void apply(const Change& change) noexcept;
  void perform(Actions& actions);
  void work(StageJob& job) noexcept;
  bool work_aside(StageJob& job);
  bool work_briefly(StageJob& job);
  void hand_off(StageJob& job, HandOffNode::gateway_type& gateway) noexcept;
  std::vector<Item> take_arguments(StageJob& job) const;
  Output route(int stage, Item item) const;

  Scheduler scheduler_;
  const Plan* plan_;
  flow::graph graph_;
  std::deque<Nodes> nodes_;
  std::deque<Outlet> outlets_;  // by edge
  std::deque<Inlet> inlets_;
  SideThreads side_threads_;
  BriefCalls brief_calls_{[this] { return scheduler_.input_is_ahead(); },
                          [this](StageJob& job) {
                            work(job);
                            graph_.release_wait();
                          }};
};

/// An item in an asynchronous stage. It keeps the graph waiting until it is closed.
class Executor::Outstanding final : public Pending {
 public:
  Outstanding(Executor& executor, StageJob& job, HandOffNode::gateway_type& gateway)
      : executor_(&executor), stage_(job.stage), job_(&job), gateway_(&gateway) {
    gateway.reserve_wait();
  }
  Outstanding(const Outstanding&) = delete;
  Outstanding& operator=(const Outstanding&) = delete;

  ~Outstanding() override {
    if (job_ == nullptr) return;
    close(nullptr, std::make_exception_ptr(GraphError("was let go without finish() or fail()")));
  }

  const std::string& stage() const override { return executor_->plan_->stages[stage_].name; }

  void emit(Item item) override {
    std::unique_lock lock(mutex_);
    if (job_ == nullptr) return;
    Output output = executor_->route(job_->stage, std::move(item));
    gateway_->reserve_wait();  // another thread may close the item while this one still sends
    executor_->apply([&](Actions& actions) {
      executor_->scheduler_.emit(*job_, std::move(output), actions);
      lock.unlock();
    });
    gateway_->release_wait();
  }

  void close(Item last, std::exception_ptr error) noexcept override {
    std::unique_lock lock(mutex_);
    StageJob* job = std::exchange(job_, nullptr);
    lock.unlock();
    if (job == nullptr) return;
    std::vector<Output> outputs;
    try {
      if (last) outputs.push_back(executor_->route(job->stage, std::move(last)));
    } catch (...) {
      error = std::current_exception();
    }
    executor_->apply([&](Actions& actions) {
      executor_->scheduler_.complete(*job, std::move(outputs), error, {began_, Clock::now()},
                                     actions);
    });
    gateway_->release_wait();
  }

 private:
  std::mutex mutex_;
  Executor* executor_;
  int stage_;
  StageJob* job_;
  HandOffNode::gateway_type* gateway_;
  Clock::time_point began_ = Clock::now();
};

Executor::Executor(const Plan& plan, std::span<const EdgePlan> edges, const RunOptions& options)
    : scheduler_(plan, edges, options), plan_(&plan) {
  for (const StagePlan& stage : plan.stages) {
    Nodes& nodes = nodes_.emplace_back();
    // A worker prefers the tasks that it made itself, so without priorities it would go on decoding
    // while a batch that a device waits for lies unfilled. Sources come first, since they are
    // brief.
    const auto priority = static_cast<flow::node_priority_t>(
        stage.arguments.empty() ? plan.stages.size() + 1 : nodes_.size());
    nodes.work.emplace(graph_, flow::unlimited, [this](StageJob* job) { work(*job); }, priority);
    if (stage.is_async) {
      nodes.hand_off.emplace(graph_, flow::unlimited,
                             [this](StageJob* job, HandOffNode::gateway_type& gateway) noexcept {
                               hand_off(*job, gateway);
                             });
    }
  }
  while (inlets_.size() < edges.size()) {
    inlets_.emplace_back(graph_, flow::unlimited, [this](const Message& message) noexcept {
      apply([&](Actions& actions) { scheduler_.arrive(message, actions); });
      return flow::continue_msg{};
    });
    flow::make_edge(outlets_.emplace_back(graph_), inlets_.back());
  }
}

void Executor::run(GraphReport& report, Watchdog& watchdog) {
  const std::shared_ptr<void> watch = watchdog.watch(scheduler_);
  // A stalled graph also returns from `wait_for_all`, so the scheduler has the last word.
  for (bool moved = true; moved;) {
    apply([&](Actions& actions) {
      scheduler_.review(actions);
      moved = !actions.empty();
    });
    graph_.wait_for_all();
  }
  if (const std::optional<LockUse> use = scheduler_.lock_use()) {
    notice(fmt::format(
        "The scheduler's lock was held {} times, for {:.6f} s, or {:.6f} s with pre-emption.",
        use->holds, use->seconds, use->wall_seconds));
  }
  report = scheduler_.report();
  std::exception_ptr unreported;
  for (const StagePlan& stage : plan_->stages) {
    try {
      stage.body->report(report);
    } catch (...) {
      if (!unreported)
        unreported = name_error(stage.name, after_last_item, std::current_exception());
    }
  }
  add_verdict(report);
  scheduler_.check_outcome();
  if (unreported) std::rethrow_exception(unreported);
}

// Makes one change to the scheduler and performs all that follows from it. Performing leads to more
// changes on this thread; the outermost call takes over their actions, so the stack stays shallow.
template <class Change>
void Executor::apply(const Change& change) noexcept {
  if (pending_actions.executor == this) {
    change(*pending_actions.actions);
    return;
  }
  // The scheduler fills these under its lock, where the heap's own locks must not hold it up.
  std::array<std::byte, 4096> room;
  std::pmr::monotonic_buffer_resource memory(room.data(), room.size());
  Actions actions(&memory), taken(&memory);
  const PendingActions outer = std::exchange(pending_actions, {this, &actions});
  change(actions);
  while (!actions.empty()) {
    std::swap(actions, taken);
    perform(taken);
  }
  pending_actions = outer;
  if (scheduler_.input_is_ahead()) return;
  for (StageJob* job : brief_calls_.recall()) {
    nodes_[job->stage].work->try_put(job);
    graph_.release_wait();
  }
}

// Leaves `actions` empty.
void Executor::perform(Actions& actions) {
  actions.discard.clear();
  for (Message& message : actions.send) {
    outlets_[message.edge].try_put(message);
    message.item.reset();
  }
  for (StageJob* job : actions.launch) {
    Nodes& nodes = nodes_[job->stage];
    if (nodes.hand_off && !job->is_finish) {
      nodes.hand_off->try_put(job);
    } else if (!(job->is_aside ? work_aside(*job) : job->is_brief && work_briefly(*job))) {
      nodes.work->try_put(job);
    }
  }
  actions.send.clear();
  actions.launch.clear();
}

void Executor::work(StageJob& job) noexcept {
  job.begin();
  const CallTimer timer(job.is_sampled);
  std::vector<Output> outputs;
  std::exception_ptr error;
  try {
    Body& body = *plan_->stages[job.stage].body;
    const SampleCounter::Scope counting(job.samples);
    Call call{.run_has_failed = job.run_has_failed};
    if (job.is_finish) {
      body.finish(call);
    } else {
      call.arguments = take_arguments(job);
      if (job.quota) call.quota = &*job.quota;
      body.run(call);
    }
    for (Item& item : call.outputs) outputs.push_back(route(job.stage, std::move(item)));
    if (call.has_rest) job.inputs = std::move(call.arguments);
  } catch (...) {
    error = std::current_exception();
  }
  const CallTime time = timer.stop();
  apply([&](Actions& actions) {
    scheduler_.complete(job, std::move(outputs), error, time, actions);
  });
}

bool Executor::work_aside(StageJob& job) {
  graph_.reserve_wait();
  const bool is_posted = side_threads_.post([this, &job] {
    work(job);
    graph_.release_wait();
  });
  if (!is_posted) graph_.release_wait();
  return is_posted;
}

bool Executor::work_briefly(StageJob& job) {
  if (!scheduler_.input_is_ahead()) return false;
  graph_.reserve_wait();
  const bool is_posted = brief_calls_.post(job);
  if (!is_posted) graph_.release_wait();
  return is_posted;
}

void Executor::hand_off(StageJob& job, HandOffNode::gateway_type& gateway) noexcept {
  job.begin();
  const int stage = job.stage;  // the job may be finished and gone before the call returns
  {
    Call call{.pending = std::make_shared<Outstanding>(*this, job, gateway)};
    try {
      call.arguments = take_arguments(job);
      plan_->stages[stage].body->run(call);
    } catch (...) {
      call.pending->close(nullptr, std::current_exception());
    }
  }
  apply([&](Actions& actions) { scheduler_.handed_off(stage, actions); });
}

std::vector<Item> Executor::take_arguments(StageJob& job) const {
  std::vector<Item> items = std::exchange(job.inputs, {});
  job.inputs.reserve(items.size());  // for the next job in its place, which is made under the lock
  const std::vector<Argument>& arguments = plan_->stages[job.stage].arguments;
  std::size_t next = 0;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const auto taken = std::span(items).subspan(next, arguments[i].ports.size());
    items[i] = arguments[i].gather != nullptr ? arguments[i].gather(taken) : taken[0];
    next += taken.size();
  }
  items.resize(arguments.size());
  return items;
}

Output Executor::route(int stage_index, Item item) const {
  const StagePlan& stage = plan_->stages[stage_index];
  const std::int64_t bytes = stage.output.bytes != nullptr ? stage.output.bytes(item.get()) : 0;
  if (stage.branches == 0) return {std::move(item), Port::none, bytes};
  const int branch = stage.choose_branch(item.get());
  if (branch < 0 || branch >= stage.branches) {
    throw GraphError("chose branch " + std::to_string(branch) + " of " +
                     std::to_string(stage.branches));
  }
  return {std::move(item), branch, bytes};
}

}  // namespace

void terminate_on_scheduler_errors() {
  static const tbb::global_control control(tbb::global_control::terminate_on_exception, 1);
}

void execute(const Plan& plan, std::span<const EdgePlan> edges, const RunOptions& options,
             GraphReport& report, Watchdog& watchdog) {
  const int threads = options.threads;
  std::optional<tbb::global_control> more_than_cores;
  if (threads > default_threads())
    more_than_cores.emplace(tbb::global_control::max_allowed_parallelism, threads);

  tbb::task_arena arena(threads);
  std::optional<LongSlices> long_slices;
  if (options.tunes) long_slices.emplace(arena);
  arena.execute([&] { Executor(plan, edges, options).run(report, watchdog); });
}

}  // namespace millrace::detail
