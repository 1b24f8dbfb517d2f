#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <exception>
#include <functional>
#include <thread>
#include <vector>

namespace millrace::detail {

inline void in_parallel(std::size_t count, int threads,
                        const std::function<void(std::size_t)>& work) {
  std::atomic<std::size_t> next = 0;
  std::vector<std::exception_ptr> failures(count);
  const auto loop = [&] {
    for (std::size_t index = 0; (index = next++) < count;) {
      try {
        work(index);
      } catch (...) {
        failures[index] = std::current_exception();
        next = count;
      }
    }
  };
  {
    std::vector<std::jthread> others;
    while (others.size() + 1 < std::min<std::size_t>(threads, count)) others.emplace_back(loop);
    loop();
  }
  for (const auto& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace millrace::detail
