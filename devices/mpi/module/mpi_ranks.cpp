// `Ranks` over MPI, and how they end.
//
// A failure goes to rank 0, which keeps the first. Its own work is failed too, so that it finishes
// the run folder. Then it prints that one message and tells all to exit, with one status.

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <iostream>
#include <map>
#include <thread>

#include <fmt/format.h>
#include <unistd.h>

#include <millrace/base/environment.hpp>
#include <millrace/base/error.hpp>
#include <millrace/base/printable.hpp>
#include <millrace/devices/device.hpp>
#include <millrace/devices/mpi/binding.hpp>
#include <millrace/devices/mpi/launcher.hpp>
#include <millrace/devices/mpi/link.hpp>
#include <millrace/devices/mpi/module/peer_monitor.hpp>
#include <millrace/devices/mpi/module/pmix.hpp>
#include <millrace/devices/mpi/module/progress_thread.hpp>
#include <millrace/devices/mpi/module/stop_vote.hpp>

namespace millrace::mpi {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Handler = std::function<void(const std::string&)>;
using ReportHandler = std::function<void(int, const std::string&)>;
using Purpose = Exchange::Purpose;

constexpr int failed = 1;
constexpr int wrong_input = 2;
constexpr auto time_to_meet = 10min;
// For rank 0 to write what it has after a failure. It may be in a download, and never notice.
constexpr auto time_to_finish = 10s;

std::vector<std::string> exchange(ProgressThread& progress, Purpose purpose,
                                  std::string_view bytes) {
  const auto collective = std::make_shared<Exchange>(purpose, std::string(bytes));
  const auto outcome = std::make_shared<std::promise<std::exception_ptr>>();
  auto future = outcome->get_future();
  progress.start(ProgressThread::QueueKind::control, collective,
                 [outcome](const std::exception_ptr& error) { outcome->set_value(error); });
  if (const std::exception_ptr error = future.get()) std::rethrow_exception(error);
  return collective->take_result();
}

class MpiRanks final : public Ranks, backend::RankLink, ProgressThread::Listener {
 public:
  MpiRanks(ProgressThread& progress, std::vector<std::string> hosts)
      : Ranks(progress.rank(), std::move(hosts)), progress_(&progress) {
    progress.listen(*this);
    // One rank's evidence counts for all: only those on mpirun's host see its command line.
    const bool is_chosen = backend::asks_for_binding() || has_chosen_binding();
    if (std::ranges::count(all_gather(is_chosen ? "chosen" : ""), "chosen") == 0) {
      backend::undo_default_binding();
    }
    const std::vector<std::string> masks = all_gather(backend::affinity_mask());
    std::vector<std::string> here;
    for (int other = 0; other < size(); ++other) {
      if (host(other) == host(rank())) here.push_back(masks[other]);
    }
    cores_ = backend::core_share(masks[rank()], here, usable_cores());
  }

  int cores() const override { return cores_; }
  backend::RankLink* link() override { return this; }

  std::string broadcast(std::string_view bytes, int root) override {
    return std::move(
        exchange(*progress_, Purpose::broadcast, rank() == root ? bytes : "").at(root));
  }
  std::vector<std::string> all_gather(std::string_view bytes) override {
    return exchange(*progress_, Purpose::gather, bytes);
  }

  [[noreturn]] void abort(const std::string& message, int status) override {
    std::cout.flush();
    send_(0, {Message::Kind::failure, monitor_.stuck_sum(), status, message});
    std::this_thread::sleep_for(2 * time_to_finish);
    print(name(rank()) + ": " + message);
    _exit(status);
  }

  void leave(int status) {
    if (getpid() != process_) return;
    if (status != 0 && status != saved_on_signal) {
      abort("the program exited with status " + std::to_string(status), status);
    }
    // Once one rank is gone, the launcher may kill the others.
    std::cout.flush();
    std::fflush(nullptr);
    try {
      exchange(*progress_, Purpose::exit, {});
    } catch (const std::exception& error) {
      abort(error.what(), failed);
    }
    progress_->finalize(time_to_finish);
  }

 private:
  struct Failure {
    int rank;
    std::string message;
    int status;
    Clock::time_point time = Clock::now();
  };

  void set_timeouts(std::chrono::milliseconds silence, std::chrono::milliseconds sum) override {
    monitor_.set_timeouts(silence, sum);
  }

  void start_sum(Tensor values, ProgressThread::Done done) override {
    progress_->start(ProgressThread::QueueKind::sums,
                     std::make_shared<AllReduce>(std::move(values), scratch_), std::move(done));
  }

  void begin_points() override { vote_.begin_points(); }
  void wish(backend::Wishes wishes) override {
    vote_.wish((wishes.end ? 1 : 0) | (wishes.save ? 2 : 0));
  }
  backend::Wishes pass_point() override {
    const int granted = vote_.pass_point();
    return {(granted & 1) != 0, (granted & 2) != 0};
  }

  void report(backend::Topic topic, const std::string& text) override {
    send_(0, {.kind = Message::Kind::report, .code = static_cast<int>(topic), .text = text});
  }
  void on_report(backend::Topic topic, ReportHandler handler) override {
    const std::scoped_lock lock(mutex_);
    report_handlers_[static_cast<int>(topic)] = std::move(handler);
  }
  void tell_cause(const std::string& message, bool is_of_input) override {
    send_(0, {Message::Kind::cause, monitor_.stuck_sum(), is_of_input ? wrong_input : failed,
              message});
  }
  void on_failure(Handler handler) override {
    const std::scoped_lock lock(mutex_);
    failure_handlers_.push_back(std::move(handler));
  }

  void on_message(int from, const Message& message) override {
    monitor_.hear(from, message);
    if (message.kind == Message::Kind::end) {
      progress_->exit(message.code);
    } else if (message.kind == Message::Kind::failure || message.kind == Message::Kind::cause) {
      // A fault that rank 0 has too is not one rank's.
      if (failure_ && from == 0 && failure_->message == message.text) failure_->rank = 0;
      fail({from, message.text + monitor_.absent_from(message.number), message.code});
      is_ready_to_end_ |= from == 0 && message.kind == Message::Kind::failure;
    } else if (message.kind == Message::Kind::stop) {
      // Nearly always all ranks get the signal, so the first to tell is not named.
      if (!has_ended_) end(failure_.value_or(Failure{0, message.text, message.code}));
    } else if (message.kind == Message::Kind::report) {
      handle_report(from, message);
    } else {
      vote_.receive(message);
    }
  }

  void on_tick(std::int64_t sums, bool is_waiting) override {
    monitor_.tick(sums, is_waiting);
    if (has_ended_) return;
    if (const char* why = backend::request_to_stop(); why != nullptr && !has_asked_to_stop_) {
      has_asked_to_stop_ = true;
      send_(0, {.kind = Message::Kind::stop, .code = saved_on_signal, .text = why});
    }
    if (const auto silence = monitor_.silence(); silence && rank() == 0) {
      fail({0, *silence, failed});
    } else if (silence) {
      return end({rank(), *silence, failed});
    } else if (const auto delay = monitor_.delay()) {
      on_error(*delay);
    }
    if (failure_ && (is_ready_to_end_ || Clock::now() - failure_->time > time_to_finish)) {
      end(*failure_);
    }
  }

  void on_error(const std::string& message) override {
    if (std::exchange(has_reported_error_, true)) return;
    const std::int64_t sum = monitor_.stuck_sum();
    if (rank() == 0) return fail({0, message + monitor_.absent_from(sum), failed});
    send_(0, {Message::Kind::failure, sum, failed, message});
  }

  void handle_report(int from, const Message& message) {
    try {
      const std::scoped_lock lock(mutex_);
      if (const ReportHandler& handler = report_handlers_[message.code])
        handler(from, message.text);
    } catch (const InputError& error) {
      fail({0, error.what(), wrong_input});
    }
  }

  /// On rank 0.
  void fail(Failure failure) {
    if (failure_) return;
    failure_ = std::move(failure);
    const std::string message = in_words(*failure_);
    const std::exception_ptr error = std::make_exception_ptr(Error(message));
    progress_->fail(error);
    vote_.fail(error);
    const std::scoped_lock lock(mutex_);
    for (const Handler& handler : failure_handlers_) handler(message);
  }

  void end(const Failure& failure) {
    has_ended_ = true;
    print(in_words(failure));
    if (rank() == 0) send_(to_all, {.kind = Message::Kind::end, .code = failure.status});
    progress_->exit(failure.status);
  }

  std::string in_words(const Failure& failure) const {
    return (failure.rank == 0 ? "" : name(failure.rank) + ": ") + failure.message;
  }
  static void print(const std::string& message) {
    std::fputs(("millrace: " + printable_message(message) + "\n").c_str(), stderr);
  }

  ProgressThread* progress_;
  const Send send_ = [this](int to, Message message) { progress_->send(to, std::move(message)); };
  const pid_t process_ = getpid();
  int cores_ = 1;
  StopVote vote_{size(), send_};
  PeerMonitor monitor_{*this, send_};

  // The progress thread's own.
  std::vector<std::byte> scratch_;
  std::optional<Failure> failure_;
  bool has_reported_error_ = false;
  bool has_asked_to_stop_ = false;
  /// Rank 0 has finished its own files.
  bool is_ready_to_end_ = false;
  bool has_ended_ = false;

  std::mutex mutex_;
  std::map<int, ReportHandler> report_handlers_;
  std::vector<Handler> failure_handlers_;
};

MpiRanks* join() {
  // Neither is ever destroyed: the thread serves them until the process ends.
  auto* progress = new ProgressThread(time_to_meet);
  auto* ranks = new MpiRanks(*progress, exchange(*progress, Purpose::gather, host_name()));
  on_exit([](int status, void* joined) { static_cast<MpiRanks*>(joined)->leave(status); }, ranks);
  const std::vector<std::string> versions = ranks->all_gather(MILLRACE_VERSION);
  for (int rank = 0; rank < ranks->size(); ++rank) {
    if (versions[rank] == versions[0]) continue;
    ranks->abort(fmt::format("{} has Millrace {}, but {} has {}; install one version on all hosts",
                             ranks->name(0), versions[0], ranks->name(rank), versions[rank]),
                 wrong_input);
  }
  return ranks;
}

}  // namespace
}  // namespace millrace::mpi

millrace::Ranks* millrace_mpi_join() {
  static millrace::Ranks* const ranks = millrace::mpi::join();
  return ranks;
}
