#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <future>
#include <thread>

#include <fmt/format.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <millrace/base/error.hpp>
#include <millrace/devices/mpi/launcher.hpp>
#include <millrace/devices/mpi/module/pmix.hpp>
#include <millrace/devices/mpi/module/progress_thread.hpp>

namespace millrace::mpi {
namespace {

using namespace std::chrono_literals;

// A peer that is in step answers within this, and sleeping would take as long.
constexpr auto eager_time = 100us;
// A poll that used this much of a core has copied data, and more is likely to follow.
constexpr auto fruitful_poll = 100us;
constexpr auto longest_rest_in_sum = 500us;
constexpr auto longest_rest = 10ms;
constexpr auto tick = 2ms;

std::chrono::nanoseconds time_on_core() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

/// Ranks that have met stop by a message. Until then only the launcher can reach the others.
bool has_started(const std::future<void>& start, std::chrono::seconds patience) {
  const auto is_ready_in = [&](std::chrono::milliseconds time) {
    return start.wait_for(time) == std::future_status::ready;
  };
  for (auto waited = 0ms; waited < patience; waited += 50ms) {
    if (is_ready_in(50ms)) return true;
    if (const char* why = backend::request_to_stop(); why != nullptr && !is_ready_in(700ms)) {
      std::fputs(fmt::format("millrace: {}\n", why).c_str(), stderr);
      abort_job(saved_on_signal);
      std::quick_exit(saved_on_signal);
    }
  }
  return false;
}

}  // namespace

ProgressThread::ProgressThread(std::chrono::seconds patience) {
  // The CUDA loader forks, for which libfabric on AWS otherwise ends the job.
  setenv("FI_EFA_FORK_SAFE", "1", 0);
  // Open MPI aborts a rank whose peer's socket closes, whatever the error handler. The launcher
  // blames the first rank that it hears of, which must be the one that died.
  setenv("OMPI_MCA_opal_abort_delay", "5", 0);
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  // Open MPI hooks `mmap` by writing over its code. A sanitizer's `mmap` is shorter than the hook,
  // which then destroys the function after it.
  setenv("OMPI_MCA_memory", "^patcher", 0);
#endif
  std::packaged_task<void()> starting([this] { start_mpi(); });
  std::future<void> started = starting.get_future();
  std::thread([this, starting = std::move(starting)]() mutable {
    starting();
    if (requests_) serve();
  }).detach();
  // The thread cannot be stopped, so this object must not be given up.
  try {
    if (!has_started(started, patience)) {
      throw Error(
          fmt::format("the ranks have not met within {} s; see that every task starts, and "
                      "that the hosts reach each other",
                      patience.count()));
    }
    started.get();
  } catch (const std::exception& error) {
    std::fputs(fmt::format("millrace: {}\n", error.what()).c_str(), stderr);
    _exit(1);
  }
}

void ProgressThread::start_mpi() {
  int provided = 0;
  check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided));
  channel_ = Channel::open();
  sums_.channel = Channel::open();
  control_.channel = Channel::open();
  requests_.emplace(channel_);
  pthread_setname_np(pthread_self(), "mpi");
  prctl(PR_SET_TIMERSLACK, 1000);  // by default the kernel adds 50 us to each sleep
}

void ProgressThread::post(const std::function<void(Commands&)>& command) {
  {
    const std::scoped_lock lock(mutex_);
    command(commands_);
    has_news_ = true;
  }
  changed_.notify_all();
}

void ProgressThread::listen(Listener& listener) {
  post([&](Commands& commands) { commands.listener = &listener; });
}

void ProgressThread::start(QueueKind kind, std::shared_ptr<Collective> collective, Done done) {
  post([&](Commands& commands) {
    commands.jobs.push_back({kind, std::move(collective), std::move(done)});
  });
}

void ProgressThread::send(int to, Message message) {
  post([&](Commands& commands) { commands.messages.emplace_back(to, std::move(message)); });
}

void ProgressThread::fail(const std::exception_ptr& error) {
  post([&](Commands& commands) {
    if (!commands.error) commands.error = error;
  });
}

void ProgressThread::exit(int status) {
  post([&](Commands& commands) { commands.exit_status = commands.exit_status.value_or(status); });
}

void ProgressThread::finalize(std::chrono::seconds patience) {
  post([](Commands& commands) { commands.finalizes = true; });
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, patience, [&] { return has_finalized_; });
}

ProgressThread::Commands ProgressThread::take_commands() {
  const std::scoped_lock lock(mutex_);
  has_news_ = false;
  Commands commands = std::move(commands_);
  commands_ = {{}, {}, commands.listener, commands.error, commands.exit_status, commands.finalizes};
  return commands;
}

void ProgressThread::serve() {
  Clock::time_point last_move = Clock::now();
  std::optional<Clock::time_point> exit_deadline;
  for (Commands commands = take_commands(); !commands.finalizes; commands = take_commands()) {
    const std::chrono::nanoseconds before = time_on_core();
    bool has_sent_all = false;
    try {
      if (work(commands) || time_on_core() - before > fruitful_poll) last_move = Clock::now();
      has_sent_all = requests_->has_sent_all();
    } catch (const std::exception& error) {
      commands.listener != nullptr ? commands.listener->on_error(error.what())
                                   : fail(std::current_exception());
    }
    if (commands.exit_status) {
      if (!exit_deadline) exit_deadline = Clock::now() + 500ms;
      if (has_sent_all || Clock::now() > *exit_deadline) std::quick_exit(*commands.exit_status);
    }
    rest(Clock::now() - last_move);
  }
  requests_->close();
  MPI_Finalize();
  post([&](Commands&) { has_finalized_ = true; });
}

/// Returns whether anything moved.
bool ProgressThread::work(Commands& commands) {
  for (Job& job : commands.jobs) {
    (job.kind == QueueKind::sums ? sums_ : control_).jobs.push_back(std::move(job));
  }
  bool moved = false;
  for (const auto& [to, message] : commands.messages) requests_->send(to, message);
  if (commands.listener != nullptr && Clock::now() - last_tick_ >= tick) {
    last_tick_ = Clock::now();
    const bool is_waiting = !sums_.jobs.empty();
    while (const auto received = requests_->receive())
      commands.listener->on_message(received->first, received->second);
    commands.listener->on_tick(sums_done_ + (is_waiting ? 1 : 0), is_waiting);
  }
  for (Queue* queue : {&sums_, &control_}) {
    while (advance(*queue, commands.error)) moved = true;
  }
  return moved;
}

bool ProgressThread::advance(Queue& queue, const std::exception_ptr& error) {
  if (queue.jobs.empty()) return false;
  Job& job = queue.jobs.front();
  if (error) {
    abandoned_.push_back(job.collective);
  } else {
    if (job.collective == nullptr) return false;
    // A collective that throws is not called again. Its job waits for the failure of all.
    abandoned_.push_back(std::move(job.collective));
    const Collective::Progress progress = abandoned_.back()->advance(queue.channel);
    job.collective = std::move(abandoned_.back());
    abandoned_.pop_back();
    if (progress != Collective::Progress::done) return progress == Collective::Progress::some;
    if (&queue == &sums_) ++sums_done_;
  }
  const Done done = std::move(job.done);
  queue.jobs.pop_front();
  done(error);
  return true;
}

void ProgressThread::rest(Clock::duration quiet) {
  const bool is_idle = sums_.jobs.empty() && control_.jobs.empty();
  if (!is_idle && quiet < eager_time) return std::this_thread::yield();
  const Clock::duration longest = sums_.jobs.empty() ? longest_rest : longest_rest_in_sum;
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, is_idle ? longest : std::min(quiet / 8, longest),
                    [&] { return has_news_; });
}

}  // namespace millrace::mpi
