#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include <millrace/devices/mpi/module/collectives.hpp>
#include <millrace/devices/mpi/module/requests.hpp>

namespace millrace::mpi {

inline constexpr int saved_on_signal = 75;

/// The one thread that calls MPI. MPI moves data only while it is called, and waits by spinning, so
/// this polls it and sleeps in between: the longer, the longer nothing has moved.
///
/// It lives as long as the process. Every member is safe from any thread.
class ProgressThread {
 public:
  using Done = std::function<void(const std::exception_ptr&)>;

  /// Each has its own order of collectives.
  enum class QueueKind : std::uint8_t { sums, control };

  /// Called on the thread.
  class Listener {
   public:
    virtual ~Listener() = default;

    virtual void on_message(int from, const Message& message) = 0;
    /// Every few milliseconds. `sums` have begun, and the last `is_waiting` still.
    virtual void on_tick(std::int64_t sums, bool is_waiting) = 0;
    virtual void on_error(const std::string& message) = 0;
  };

  /// Starts MPI. Ends the process if that takes longer than `patience`, or if it is slow after a
  /// request to stop.
  explicit ProgressThread(std::chrono::seconds patience);

  int rank() const { return channel_.rank; }
  int size() const { return channel_.size; }

  /// Until this, no message is received, and an error fails the collectives.
  void listen(Listener& listener);

  void start(QueueKind kind, std::shared_ptr<Collective> collective, Done done);
  void send(int to, Message message);
  /// Ends every collective with `error`, now and later. Messages still travel.
  void fail(const std::exception_ptr& error);

  /// Has the thread send what messages it can within a moment, and end the process.
  void exit(int status);
  /// Ends MPI, which all ranks must do. Gives up after `patience`.
  void finalize(std::chrono::seconds patience);

 private:
  using Clock = std::chrono::steady_clock;

  struct Job {
    QueueKind kind;
    std::shared_ptr<Collective> collective;
    Done done;
  };
  struct Queue {
    Channel channel;
    std::deque<Job> jobs;
  };
  struct Commands {
    std::vector<Job> jobs;
    std::vector<std::pair<int, Message>> messages;
    Listener* listener = nullptr;
    std::exception_ptr error;
    std::optional<int> exit_status;
    bool finalizes = false;
  };

  void start_mpi();
  void serve();
  Commands take_commands();
  bool work(Commands& commands);
  bool advance(Queue& queue, const std::exception_ptr& error);
  void rest(Clock::duration quiet);
  void post(const std::function<void(Commands&)>& command);

  // The thread's own.
  Channel channel_;
  std::optional<Requests> requests_;
  Queue sums_, control_;
  std::int64_t sums_done_ = 0;
  Clock::time_point last_tick_;
  /// MPI may still touch their memory.
  std::vector<std::shared_ptr<Collective>> abandoned_;

  std::mutex mutex_;
  std::condition_variable changed_;
  Commands commands_;
  bool has_news_ = false;
  bool has_finalized_ = false;
};

}  // namespace millrace::mpi
