#pragma once

#include <chrono>
#include <cstdlib>
#include <thread>

#include <catch2/catch_test_macros.hpp>

#include "mocks/control.hpp"

namespace millrace::testing {

/// For what the back end does on threads of its own. The deadline only ends a failing test.
template <class Condition>
bool comes_true(Condition condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!condition(mocks::counters())) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

/// A healthy machine before each test, and nothing left on it afterwards.
class Mocked {
 public:
  Mocked() {
    setenv("MILLRACE_CUDA_BACK_END", MOCKED_BACK_END, 1);
    setenv("NVTX_INJECTION64_PATH", MOCKS_LIBRARY, 1);
    mocks::reset();
  }
  Mocked(const Mocked&) = delete;
  Mocked& operator=(const Mocked&) = delete;
  ~Mocked() {
    CHECK(comes_true([](const mocks::Counters& now) {
      return now.live_handles == 0 && now.frees == now.allocations;
    }));
  }
};

}  // namespace millrace::testing
