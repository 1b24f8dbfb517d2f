#pragma once

// A fetch or a scan that nobody needs any more ends early. It runs through code that knows nothing
// of that, such as a decompressor, so the request to stop belongs to the thread.

#include <chrono>
#include <stop_token>

#include <millrace/base/detail/sleep.hpp>
#include <millrace/base/error.hpp>

namespace millrace::detail {

/// A thread that may be cancelled sets it when it starts.
std::stop_token& thread_stop_token();

inline void throw_if_cancelled() {
  if (thread_stop_token().stop_requested()) throw Error("the work was cancelled");
}

inline void sleep_or_cancel(std::chrono::nanoseconds time) {
  sleep_unless_stopped(time, thread_stop_token());
  throw_if_cancelled();
}

}  // namespace millrace::detail
