#pragma once

// The ranks of one NCCL communicator, and their collectives as the streams see them.

#include <map>
#include <memory>
#include <vector>

#include "mocks/reduction.hpp"

namespace millrace::mocks {

class Clique : public std::enable_shared_from_this<Clique> {
 public:
  struct Rank {
    int device = -1;  // until it has joined, and for ever if it is in another process
    bool aborted = false;
    ncclResult_t error = ncclSuccess;
    std::uint64_t issued = 0, finished = 0;
  };

  explicit Clique(std::shared_ptr<Board> board) : board_(std::move(board)) {}

  std::vector<Rank>& ranks() { return ranks_; }
  /// A breach if the ranks disagree on their number, or the place is taken.
  void claim(const Call& call, int rank, int size);
  void join(int rank, int device);
  bool assembled() const;
  bool has_shared_card() const;
  void leave(int rank) { seats_[rank].leaving = true; }
  bool all_leaving() const;

  /// Puts the rank's next collective on its stream. A breach if another rank's differs.
  void launch(int rank, const AllReduce& collective);
  /// Ends the rank's collectives. Its peers are not told, and go on waiting.
  void abort(int rank);

 private:
  struct Round {
    std::uint64_t number = 0;
    Parts parts;
    std::size_t arrived = 0;
    bool reducing = false;
    bool done = false;
    Clock clock;
    std::shared_ptr<void> openness = std::make_shared<bool>();  // see `OpenCollective`
  };

  void take_part(int rank, Round& round, std::uint64_t resumes, Stream& stream, Lock& lock);
  std::size_t local_ranks() const;
  bool has_local_failure() const;
  void update_half_launches();

  std::shared_ptr<Board> board_;
  std::span<Board::Seat> seats_;
  std::vector<Rank> ranks_;
  bool half_launched_ = false;
  std::map<std::uint64_t, std::shared_ptr<Round>> open_rounds_;  // that some local rank lacks
};

}  // namespace millrace::mocks
