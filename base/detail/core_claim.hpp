#pragma once

// Linux wakes a thread on any core if none is idle, and often on the waker's. So the threads that
// feed a CPU device would pre-empt it, though they fit on another core together. The device's
// thread therefore claims the core that it happens to be on, and they keep off that one.

#include <chrono>

namespace millrace::detail {

/// Claims the calling thread's core for so long, in place of any earlier claim. It pins no thread.
void claim_core(std::chrono::nanoseconds time);
bool is_core_claimed(std::chrono::steady_clock::time_point now);

/// Keeps the calling thread off the claimed core until its next call, if it has another. It makes a
/// system call only if the claim has changed.
void heed_core_claim();
/// Gives the calling thread all its cores again, as for the threads that it is about to start.
void ignore_core_claim();

}  // namespace millrace::detail
