#pragma once

namespace millrace::cli {

/// From here on the signals that end a job end this process, and the other ranks, at once and with
/// status 75. Call it before the ranks meet.
void exit_on_signals(bool is_training);

/// From here on they only set `is_interrupted`, and end long waits for a store.
void save_on_signals();

bool is_interrupted();

}  // namespace millrace::cli
