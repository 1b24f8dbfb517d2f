#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace millrace::mpi {

/// A small message between rank 0 and one rank, which may be rank 0 itself. Those of one sender
/// arrive in order.
struct Message {
  enum class Kind : std::uint8_t {
    alive,    // either way; `number` counts the sums that the sender has begun
    wish,     // to rank 0: begin a round of the stop vote
    hold,     // to all: pass no point, and answer
    held,     // to rank 0; `number` is the last point passed, and `code` the wishes
    granted,  // to all; `number` is the point, and `code` the wishes
    report,   // to rank 0; `code` is the topic
    failure,  // to rank 0; `code` is the exit status, and `number` the sum long waited for, or 0
    cause,    // the same, from a rank that has yet to clean up
    stop,     // to rank 0: end all now; `code` is the exit status
    end,      // to all; `code` is the exit status
  };

  Kind kind = Kind::alive;
  std::int64_t number = 0;
  int code = 0;
  std::string text;
};

inline constexpr int to_all = -1;

/// Does not block, and is safe from any thread.
using Send = std::function<void(int to, Message message)>;

}  // namespace millrace::mpi
