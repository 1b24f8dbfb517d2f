#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <span>

#include <millrace/devices/cuda/timeline.hpp>
#include <millrace/devices/ranks.hpp>
#include <millrace/devices/tensor.hpp>

struct ncclComm;

namespace millrace::cuda {

/// As "2.28.9".
std::string nccl_version();

/// The NCCL communicators of the GPUs that were opened together, one for each of this process's.
/// They never block, so that a failure or a missing peer can always end the run. A `rank` here
/// counts only this process's GPUs; NCCL's is `gpus_before_` more.
class Communicators : public std::enable_shared_from_this<Communicators> {
 public:
  /// Every process makes one; `processes` is null if there is no other. All throw `InputError` if
  /// two have chosen the same GPU.
  Communicators(std::span<const int> ordinals, std::shared_ptr<Ranks> processes);
  ~Communicators();

  /// Makes a rank's timeline, which watches its collectives and passes its failure on. Every rank
  /// must have one before `connect`.
  std::shared_ptr<Timeline> make_timeline(std::size_t rank);

  /// Every process calls it. Without this call NCCL stays unused, which suits only a world of one.
  void connect();
  bool connected() const { return connected_; }
  bool has_peers() const { return gpus_ > 1; }
  /// Replaces the generous limit for setting up.
  void set_timeout(Clock::duration timeout) { timeout_ = timeout; }

  /// Returns once the sum is on `stream`. The rank's device must be current.
  void all_reduce(std::size_t rank, const TensorView& values, cudaStream_t stream);
  /// How many collectives a rank has put on its stream.
  std::int64_t issued_by(std::size_t rank) const { return ranks_[rank].issued; }
  /// Blocks until each GPU of this process has issued so many collectives. Work behind one that a
  /// peer has yet to issue cannot start, so it fills the GPU's launch queue. A launch then blocks
  /// within the driver, holding a lock that the peer's thread needs to issue its half.
  void await_peers(std::size_t rank, std::int64_t collectives);

  /// Fails every rank that is in a collective or enters one later, and has NCCL end its kernels.
  /// It does not block; `await_abort` does.
  void abort(const std::exception_ptr& error);
  void await_abort();

  /// Says that a rank's device is gone, so that a collective that lacks it fails at once.
  void leave(std::size_t rank);

  /// Calls `function(rank)` for all ranks at once, each on a thread with its device current. One
  /// that throws aborts them all, and the first error is thrown again.
  void on_each_rank(const std::function<void(std::size_t)>& function);

 private:
  struct Rank {
    int ordinal = 0;
    std::weak_ptr<Timeline> timeline;
    std::atomic<std::int64_t> collectives = 0;  // that it has begun to issue
    std::atomic<std::int64_t> issued = 0;
    std::mutex mutex;  // held around every NCCL call
    ncclComm* communicator = nullptr;
  };

  void count_gpus_of_all_processes();
  template <class Call>
  void complete(Rank& rank, const char* what, Call call);
  void watch(Rank& rank, Clock::duration waited);
  void check_time(Clock::duration waited, const char* what) const;
  void throw_if_aborted() const;
  void abort_all_or_exit();

  std::shared_ptr<Ranks> processes_;
  int gpus_ = 0;
  int gpus_before_ = 0;  // those of lower processes
  std::deque<Rank> ranks_;
  bool connected_ = false;
  std::atomic<Clock::duration> timeout_;
  std::atomic<int> gone_ = -1;

  mutable std::mutex mutex_;
  std::condition_variable in_step_;
  std::exception_ptr failure_;
  std::shared_future<void> aborting_;
};

}  // namespace millrace::cuda
