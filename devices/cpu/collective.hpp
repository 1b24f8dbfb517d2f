#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <vector>

#include <millrace/devices/cpu/executor.hpp>
#include <millrace/devices/ranks.hpp>
#include <millrace/devices/tensor.hpp>

namespace millrace::cpu {

/// Where the replicas that were opened together meet. Once all have arrived, an all-reduce is cut
/// into slices. Any replica that is free takes one, sums it in the replicas' order and writes the
/// sum to all, so the bits depend neither on who did the work nor on when.
///
/// With other processes, the sum goes to a buffer of this object's instead. That is summed over the
/// ranks while the replicas compute, and then copied to all in the same way. So MPI never touches a
/// replica's memory, which a failure may free.
class Collective : public std::enable_shared_from_this<Collective> {
 public:
  /// `ranks` is null for one process.
  Collective(std::vector<std::shared_ptr<Executor>> replicas, std::shared_ptr<Ranks> ranks);

  /// Enqueues the task with which `replica` joins the next all-reduce. That must not outlive this
  /// object.
  void all_reduce(int replica, const TensorView& values);

  /// Fails every all-reduce that is not complete, now or later. Returns once no replica touches
  /// another's memory.
  void end(const std::exception_ptr& error);

 private:
  class AllReduce;

  std::int64_t arrive(int replica, const TensorView& values);
  bool work_on(std::int64_t round);
  void open_slices(std::vector<TensorView> terms, std::vector<TensorView> results);
  void stage(const TensorView& like);
  void sum_over_ranks();
  void wake_all() const;

  const std::vector<std::shared_ptr<Executor>> replicas_;
  const std::shared_ptr<Ranks> ranks_;

  std::mutex mutex_;
  std::condition_variable quiet_;
  std::exception_ptr error_;
  std::vector<TensorView> values_;
  std::int64_t round_ = 0;
  std::size_t arrived_ = 0;

  std::vector<TensorView> terms_, results_;
  std::int64_t slices_ = 0;  // 0 while there is nothing to take
  std::int64_t taken_ = 0;
  std::int64_t summed_ = 0;

  std::shared_ptr<std::vector<std::byte>> buffer_;
  TensorView staged_;  // none once it holds the sum of all ranks
};

}  // namespace millrace::cpu
