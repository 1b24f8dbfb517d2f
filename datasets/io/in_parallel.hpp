#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <exception>
#include <functional>
#include <system_error>
#include <thread>
#include <vector>

#include <millrace/datasets/net/cancel.hpp>

namespace millrace::detail {

/// Calls `work` for each index below `count`, in rising order on up to `threads` threads. After a
/// failure no more are started, and that of the lowest index is thrown.
inline void in_parallel(std::size_t count, std::size_t threads,
                        const std::function<void(std::size_t)>& work) {
  std::vector<std::exception_ptr> failures(count);
  std::atomic<std::size_t> next = 0;
  const auto take_turns = [&, stop = thread_stop_token()] {
    thread_stop_token() = stop;
    for (std::size_t index = 0; (index = next++) < count;) {
      try {
        throw_if_cancelled();
        work(index);
      } catch (...) {
        failures[index] = std::current_exception();
        next = count;
      }
    }
  };
  std::vector<std::jthread> helpers;
  while (helpers.size() + 1 < std::min(threads, count)) {
    try {
      helpers.emplace_back(take_turns);
    } catch (const std::system_error&) {
      break;  // fewer threads only take longer
    }
  }
  take_turns();
  helpers.clear();
  for (const auto& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace millrace::detail
