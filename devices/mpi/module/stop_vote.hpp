#pragma once

#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <vector>

#include <millrace/devices/mpi/module/message.hpp>

namespace millrace::mpi {

/// One rank's part in granting wishes (see `RankLink::wish`), which are the bits of an int.
///
/// Steps cost no message. For a wish, rank 0 has every rank hold still and say how far it has come,
/// and then names the point after the furthest. Safe from any thread.
class StopVote {
 public:
  StopVote(int ranks, Send send) : ranks_(ranks), send_(std::move(send)) {}

  void begin_points();
  void wish(int wishes);
  int pass_point();

  void receive(const Message& message);
  /// From here on `pass_point` throws it.
  void fail(const std::exception_ptr& error);

 private:
  struct Grant {
    std::int64_t point = 0;
    int wishes = 0;
  };

  void count(const Message& answer);

  const int ranks_;
  const Send send_;

  std::mutex mutex_;
  std::condition_variable settled_;
  std::exception_ptr error_;
  /// The series is in its high bits.
  std::int64_t passed_ = 0;
  int wanted_ = 0;
  int offered_ = 0;
  bool is_holding_ = false;
  std::vector<Grant> grants_;

  // Rank 0's round.
  int answers_missing_ = 0;
  Grant proposal_;
};

}  // namespace millrace::mpi
