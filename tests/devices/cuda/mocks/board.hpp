#pragma once

// The shared memory in which a communicator's ranks meet, whichever processes they are in. It is an
// unnamed file of the process that made the unique id, so it cannot be left behind.

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include <nccl.h>

namespace millrace::mocks {

/// What all ranks' Nth collectives must have in common.
struct Signature {
  std::size_t count;
  ncclDataType_t type;
  ncclRedOp_t reduction;

  bool operator==(const Signature&) const = default;
};

class Board {
 public:
  /// A rank's place, which starts as zeros. Only that rank writes it.
  struct Seat {
    /// Stands for its host and GPU; 0 until it has joined.
    std::atomic<std::uint64_t> card;
    std::atomic<bool> leaving;
    /// How many pieces it has put here, and how many it has taken from all seats.
    std::atomic<std::uint64_t> given, taken;
    Signature signature;
    alignas(8) std::array<std::byte, std::size_t{128} << 10U> piece;
  };

  static std::shared_ptr<Board> create();
  /// Another process's. Null if that has ended.
  static std::shared_ptr<Board> open(const std::string& name);

  /// Fits into a unique id.
  const std::string& name() const { return name_; }
  /// Empty if there are too many ranks, or another rank gave another number.
  std::span<Seat> seats_for(int ranks);
  /// No more processes will come.
  void close();

 private:
  struct Layout {
    std::atomic<int> ranks;
    std::array<Seat, 64> seats;
  };

  static std::shared_ptr<Board> map(int file, std::string name);

  std::string name_;
  int file_ = -1;
  Layout* layout_ = nullptr;  // never unmapped, as the mocks keep every communicator
};

}  // namespace millrace::mocks
