#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <exception>
#include <memory_resource>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include <millrace/base/detail/cache_lines.hpp>
#include <millrace/pipeline/detail/core_meter.hpp>
#include <millrace/pipeline/detail/handover.hpp>
#include <millrace/pipeline/detail/plan.hpp>
#include <millrace/pipeline/detail/recycling_list.hpp>
#include <millrace/pipeline/detail/stage_meter.hpp>
#include <millrace/pipeline/detail/timed_lock.hpp>
#include <millrace/pipeline/detail/tuner.hpp>
#include <millrace/pipeline/run_options.hpp>

namespace millrace::detail {

struct Output {
  Item item;
  int branch = Port::none;
  std::int64_t bytes = 0;
  /// The same for a chunk, and else 0.
  std::int64_t chunk_bytes = 0;
};

/// One call of a stage.
struct StageJob {
  int stage = 0;
  std::int64_t number = 0;
  bool is_finish = false;       // the call after the last item
  bool run_has_failed = false;  // by the time of that call
  std::vector<Item> inputs;     // one for each edge; the caller of the stage takes them
  bool has_begun = false;       // set through `begin`, under no lock
  std::size_t samples = 0;      // done so far; counted by `SampleCounter`, under no lock
  bool is_aside = false;        // for a thread outside the run's own
  bool is_brief = false;        // of an input stage whose calls take microseconds
  bool is_sampled = false;      // as `CallTimer` takes it
  /// For a stage that cuts chunks. The rest of its chunk goes back into `inputs`, and the job is
  /// then paused until there is memory for another call.
  std::optional<MemoryQuota> quota;

  // The scheduler's own.
  std::vector<Output> outputs;
  std::size_t delivered = 0;
  bool done = false;
  bool is_paused = false;
  std::int64_t input_bytes = 0;
  Clock::duration earlier_time{}, earlier_awake{},
      earlier_on_core{};  // of its calls before a pause

  /// A thread has taken the job up.
  void begin() { std::atomic_ref(has_begun).store(true, std::memory_order_relaxed); }
};

/// A job that is not done, as seen from outside the graph.
struct RunningJob {
  /// `elsewhere` is for an asynchronous stage whose call has returned.
  enum class Place : std::uint8_t { in_call, elsewhere, queued };

  int stage = 0;
  std::int64_t number = 0;  // `after_last_item` for the call to `finish`
  Place place = Place::in_call;
  std::size_t outputs = 0;  // so far, with the samples that are done
};

inline constexpr std::int64_t after_last_item = INT64_MAX - 1;

/// The `StageError` for what a stage's job of this number has thrown.
std::exception_ptr name_error(const std::string& stage, std::int64_t number,
                              const std::exception_ptr& error);

/// An item's place on an edge, from when the credit is given until a job takes the item.
struct EdgeSlot {
  Item item;  // the sender's to write, until it has arrived
  std::int64_t chunk_bytes = 0;
  Handover arrival;
};

/// An item on its way along an edge. Messages may overtake each other.
struct Message {
  int edge = 0;
  EdgeSlot* slot = nullptr;
  Item item;
};

/// What the scheduler wants done once its lock is released.
struct Actions {
  explicit Actions(std::pmr::memory_resource* memory)
      : launch(memory), send(memory), discard(memory) {}

  std::pmr::vector<StageJob*> launch;
  std::pmr::vector<Message> send;
  std::pmr::vector<Item> discard;  // destroying an item runs a user's code

  bool empty() const { return launch.empty() && send.empty() && discard.empty(); }
};

/// The accounts of a running graph: each edge's credits, each stage's order, end and times. It
/// decides what may start and what may be sent, and runs nothing itself. All calls are thread-safe.
///
/// An edge never holds more than its capacity. A stage holds an item for each unit of concurrency,
/// and beyond that its backlog, or as many finished ones as its fullest output edge has room for.
///
/// Every thread needs its one lock. So an item's way through it allocates nothing once the queues
/// have filled, reads no clock, and visits only the stages that it affects; see bench/scheduler.py.
class Scheduler {
 public:
  /// For checked options.
  Scheduler(const Plan& plan, std::span<const EdgePlan> edges, const RunOptions& options);

  /// Looks at every stage: to begin, and to be sure that a quiet graph is at its end.
  void review(Actions& actions);
  void arrive(const Message& message, Actions& actions);
  /// An asynchronous stage's call has returned, so its next may begin.
  void handed_off(int stage, Actions& actions);
  void emit(StageJob& job, Output output, Actions& actions);
  /// `job` is gone after this, unless it has inputs left.
  void complete(StageJob& job, std::vector<Output> outputs, const std::exception_ptr& error,
                const CallTime& call, Actions& actions);

  /// Whether a CPU device with short steps has batches in hand, and one thread can keep it so.
  bool input_is_ahead() const { return input_is_ahead_; }

  std::vector<RunningJob> running_jobs();
  /// Fails the run from outside, and leaves the job running. The next change acts on it. Returns
  /// the error that the run had already, if any.
  std::exception_ptr fail_stalled(const RunningJob& job, const std::exception_ptr& error);

  GraphReport report();
  /// Only if MILLRACE_TIME_LOCK is on.
  std::optional<LockUse> lock_use() const;
  /// Throws the first stage's error, or a `GraphError` if some stage never reached its end.
  void check_outcome();

 private:
  struct Edge : EdgePlan {
    int index = 0;
    RecyclingList<EdgeSlot> queue;
    int peak = 0;
    bool abandoned = false;  // its consumer takes no more
  };

  struct Stage {
    const StagePlan* plan = nullptr;
    StageSetting setting;
    Buffers* buffers = nullptr;
    int after = Port::none;
    std::vector<Edge*> inputs, outputs;
    std::vector<int> followers;        // the stages that run after this one
    RecyclingList<StageJob> jobs;      // running, or holding outputs
    int queued = 0, empty_inputs = 0;  // over the edges into it
    int running = 0, paused = 0;
    std::int64_t held = 0;                    // the bytes of the chunks in its edges and jobs
    std::optional<MemoryQuota::Grant> grant;  // if it cuts chunks
    std::int64_t started = 0;
    std::int64_t failed_at = INT64_MAX;
    Handover hand_off;  // the last call, if it is asynchronous
    bool is_tuned = false;
    bool follows_ended = false;  // a stage that feeds it, or that it runs after, has ended
    bool stuck = false;          // an output has no room
    bool refused = false;        // by `admit`
    bool closing = false;        // starts no more items
    bool finish_called = false;
    bool ended = false;
    bool marked = false;
    int peak_jobs = 0;
    StageMeter meter;
  };

  void mark(int stage);
  void look_again(int stage, Actions& actions);
  void ask_refusers(Actions& actions);
  void settle(Actions& actions, Clock::time_point read);
  void deliver(Stage& stage, Actions& actions);
  bool send(Stage& stage, Output& output, Actions& actions);
  EdgeSlot& push(Edge& edge);
  void pop(Edge& edge);
  bool can_start(Stage& stage);
  bool has_room(const Stage& stage) const;
  bool has_turn(const Stage& stage) const;
  static bool is_unread(const Stage& stage);
  bool admits(Stage& stage, Actions& actions);
  void start_jobs(Stage& stage, Actions& actions);
  StageJob& launch(Stage& stage, Actions& actions);
  void close_if_drained(Stage& stage, Actions& actions);
  void close(Stage& stage, Actions& actions);
  void end_if_idle(Stage& stage, Actions& actions);
  void fail(Stage& stage, std::int64_t number, const std::exception_ptr& error, Actions& actions);
  void add_output(Stage& stage, StageJob& job, Output output);
  int index_of(const Stage& stage) const { return static_cast<int>(&stage - stages_.data()); }

  // In scheduler_memory.cpp.
  void set_up_memory(const Plan& plan, const RunOptions& options);
  void charge(Stage& stage, std::int64_t bytes);
  void post_charges();
  static MemoryQuota::Grant grant_for(const Stage& stage, const StageJob& job);
  bool is_foremost(const Stage& stage, const StageJob& job) const;
  void settle_memory(Stage& stage, StageJob& job);
  void set_paused(Stage& stage, StageJob& job, bool is_paused);
  void resume_jobs(Stage& stage, Actions& actions);
  void resume(Stage& stage, StageJob& job, bool is_urgent, Actions& actions);
  void break_deadlock(Actions& actions);

  // In scheduler_meters.cpp.
  void set_up_meters(const RunOptions& options);
  int steps_in_hand(const Stage& stage) const;
  bool is_brief_input(const Stage& stage) const;
  int open_concurrency(const Stage& stage) const;
  void record_call(Stage& stage, StageJob& job, CallTime call, bool is_item);
  void record_state(Stage& stage, Clock::time_point now);
  void watch_buffers();
  bool can_stay_ahead(int filled) const;
  void tune(Clock::time_point now);
  StageReport report_of(const Stage& stage) const;

  // These three have cache lines of their own, since threads that do not hold the lock
  // use them too.
  alignas(cache_line) TimedLock mutex_;
  alignas(cache_line) MemoryAccount memory_;
  alignas(cache_line) std::atomic<bool> input_is_ahead_ = false;
  alignas(cache_line) Clock::time_point settled_;
  /// The stages that have ever refused an item.
  std::vector<int> refusers_;
  std::vector<Stage> stages_;
  std::deque<Edge> edges_;
  std::vector<int> marked_;
  const std::atomic<bool>* stopping_;
  std::exception_ptr error_;
  const Stage* failed_stage_ = nullptr;
  CoreMeter core_meter_;
  Clock::time_point began_ = Clock::now();
  int threads_;
  Tuner tuner_;
  Clock::time_point next_tuning_ = Clock::time_point::max();
  const Stage* feeder_ = nullptr;  // the last whose buffers have readers
  int steps_in_hand_ = 0;
  std::optional<SpanLog> spans_;
  int paused_ = 0;
  std::int64_t unposted_bytes_ = 0;  // charged in this hold, and not yet in `memory_`
};

}  // namespace millrace::detail
