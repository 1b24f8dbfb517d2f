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
#include <millrace/devices/mpi/module/courier.hpp>
#include <millrace/devices/mpi/module/pmix.hpp>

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

/// Ranks that have met stop by a note. Until then only the launcher can reach the others.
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

Courier::Courier(std::chrono::seconds patience) {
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
    if (mail_) serve();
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

void Courier::start_mpi() {
  int provided = 0;
  check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided));
  channel_ = Channel::open();
  sums_.channel = Channel::open();
  control_.channel = Channel::open();
  mail_.emplace(channel_);
  pthread_setname_np(pthread_self(), "mpi");
  prctl(PR_SET_TIMERSLACK, 1000);  // by default the kernel adds 50 us to each sleep
}

void Courier::give(const std::function<void(Orders&)>& order) {
  {
    const std::scoped_lock lock(mutex_);
    order(orders_);
    has_news_ = true;
  }
  changed_.notify_all();
}

void Courier::listen(Listener& listener) {
  give([&](Orders& orders) { orders.listener = &listener; });
}

void Courier::start(Lane lane, std::shared_ptr<Operation> operation, Done done) {
  give([&](Orders& orders) {
    orders.jobs.push_back({lane, std::move(operation), std::move(done)});
  });
}

void Courier::send(int to, Note note) {
  give([&](Orders& orders) { orders.notes.emplace_back(to, std::move(note)); });
}

void Courier::fail(const std::exception_ptr& error) {
  give([&](Orders& orders) {
    if (!orders.error) orders.error = error;
  });
}

void Courier::exit(int status) {
  give([&](Orders& orders) { orders.exit_status = orders.exit_status.value_or(status); });
}

void Courier::finalize(std::chrono::seconds patience) {
  give([](Orders& orders) { orders.finalizes = true; });
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, patience, [&] { return has_finalized_; });
}

Courier::Orders Courier::take_orders() {
  const std::scoped_lock lock(mutex_);
  has_news_ = false;
  Orders orders = std::move(orders_);
  orders_ = {{}, {}, orders.listener, orders.error, orders.exit_status, orders.finalizes};
  return orders;
}

void Courier::serve() {
  Clock::time_point last_move = Clock::now();
  std::optional<Clock::time_point> exit_deadline;
  for (Orders orders = take_orders(); !orders.finalizes; orders = take_orders()) {
    const std::chrono::nanoseconds before = time_on_core();
    bool has_sent_all = false;
    try {
      if (work(orders) || time_on_core() - before > fruitful_poll) last_move = Clock::now();
      has_sent_all = mail_->has_sent_all();
    } catch (const std::exception& error) {
      orders.listener != nullptr ? orders.listener->on_error(error.what())
                                 : fail(std::current_exception());
    }
    if (orders.exit_status) {
      if (!exit_deadline) exit_deadline = Clock::now() + 500ms;
      if (has_sent_all || Clock::now() > *exit_deadline) std::quick_exit(*orders.exit_status);
    }
    rest(Clock::now() - last_move);
  }
  mail_->close();
  MPI_Finalize();
  give([&](Orders&) { has_finalized_ = true; });
}

/// Returns whether anything moved.
bool Courier::work(Orders& orders) {
  for (Job& job : orders.jobs) {
    (job.lane == Lane::sums ? sums_ : control_).jobs.push_back(std::move(job));
  }
  bool moved = false;
  for (const auto& [to, note] : orders.notes) mail_->send(to, note);
  if (orders.listener != nullptr && Clock::now() - last_tick_ >= tick) {
    last_tick_ = Clock::now();
    const bool is_waiting = !sums_.jobs.empty();
    while (const auto mail = mail_->receive()) orders.listener->on_note(mail->first, mail->second);
    orders.listener->on_tick(sums_done_ + (is_waiting ? 1 : 0), is_waiting);
  }
  for (Queue* queue : {&sums_, &control_}) {
    while (advance(*queue, orders.error)) moved = true;
  }
  return moved;
}

bool Courier::advance(Queue& queue, const std::exception_ptr& error) {
  if (queue.jobs.empty()) return false;
  Job& job = queue.jobs.front();
  if (error) {
    abandoned_.push_back(job.operation);
  } else {
    if (job.operation == nullptr) return false;
    // An operation that throws is not called again. Its job waits for the failure of all.
    abandoned_.push_back(std::move(job.operation));
    const Operation::Progress progress = abandoned_.back()->advance(queue.channel);
    job.operation = std::move(abandoned_.back());
    abandoned_.pop_back();
    if (progress != Operation::Progress::done) return progress == Operation::Progress::some;
    if (&queue == &sums_) ++sums_done_;
  }
  const Done done = std::move(job.done);
  queue.jobs.pop_front();
  done(error);
  return true;
}

void Courier::rest(Clock::duration quiet) {
  const bool is_idle = sums_.jobs.empty() && control_.jobs.empty();
  if (!is_idle && quiet < eager_time) return std::this_thread::yield();
  const Clock::duration longest = sums_.jobs.empty() ? longest_rest : longest_rest_in_sum;
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, is_idle ? longest : std::min(quiet / 8, longest),
                    [&] { return has_news_; });
}

}  // namespace millrace::mpi
