#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

namespace millrace::detail {

/// Counts the pieces of slow host work, for a stage's `progress`. Code far below the stage reports
/// them with `beat`, and needs no handle for it.
class Heartbeat {
 public:
  /// While this lives, the calling thread's beats go to `heartbeat`.
  class Listening {
   public:
    explicit Listening(Heartbeat& heartbeat) : before_(std::exchange(listener(), &heartbeat)) {}
    Listening(const Listening&) = delete;
    Listening& operator=(const Listening&) = delete;
    ~Listening() { listener() = before_; }

   private:
    Heartbeat* before_;
  };

  static void beat() {
    if (listener() != nullptr) listener()->count_.fetch_add(1, std::memory_order_relaxed);
  }

  /// Safe from any thread.
  std::int64_t count() const { return count_.load(std::memory_order_relaxed); }

 private:
  static Heartbeat*& listener() {
    thread_local Heartbeat* current = nullptr;
    return current;
  }

  std::atomic<std::int64_t> count_ = 0;
};

}  // namespace millrace::detail
