#pragma once

// The arithmetic of an all-reduce, within a process and between processes.

#include <functional>
#include <map>
#include <span>

#include "mocks/board.hpp"
#include "mocks/stream.hpp"

namespace millrace::mocks {

struct AllReduce {
  Signature signature;
  Range input, output;
  std::shared_ptr<Stream> stream;
  Effect effect;
};

/// This process's parts of one collective, by rank.
using Parts = std::map<int, AllReduce>;

/// A breach for a type that has no mock.
std::size_t element_bytes(const Call& call, ncclDataType_t type);

/// A breach unless two ranks mean the same by collective `number`, which counts from 0.
void require_match(std::uint64_t number, int rank, const Signature& own, int peer,
                   const Signature& other);

/// Reduces in the order of the ranks. Those of other processes give their values through their
/// seats, a piece at a time. Returns false if `gives_up` said so during a wait for them.
bool reduce(std::uint64_t number, const Parts& parts, std::span<Board::Seat> seats,
            const std::function<bool()>& gives_up);

}  // namespace millrace::mocks
