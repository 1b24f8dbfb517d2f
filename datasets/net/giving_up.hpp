#pragma once

// A run that a signal stops has only seconds to save, so it does not wait for a stalled store.

#include <chrono>

#include <millrace/base/error.hpp>

namespace millrace::detail {

class StoreGivenUp : public Error {
 public:
  using Error::Error;
};

inline constexpr std::chrono::seconds patience_when_stopping{3};

/// For a signal's handler.
void note_signal_to_stop() noexcept;

/// Says whether this process's run can save its last step after a read has failed.
void allow_giving_up(bool is_allowed);

/// Throws `StoreGivenUp` if that is allowed, a signal has come, and this or any earlier wait has
/// taken `patience_when_stopping`.
void give_up_if_stopping(std::chrono::nanoseconds waited);

}  // namespace millrace::detail
