#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <millrace/devices/mpi/module/message.hpp>
#include <millrace/devices/ranks.hpp>

namespace millrace::mpi {

/// Finds a rank that has died, is cut off or is late. Rank 0 and each other rank tell each other
/// that they are alive, so both sides of a cut link notice it. Only `set_timeouts` and `stuck_sum`
/// are for other threads than the progress thread.
class PeerMonitor {
 public:
  PeerMonitor(const Ranks& ranks, Send send);

  void set_timeouts(std::chrono::milliseconds silence, std::chrono::milliseconds sum) {
    wanted_timeout_ = silence;
    sum_timeout_ = sum;
  }
  /// The number of the sum that this rank has waited in for half the time-out, or 0.
  std::int64_t stuck_sum() const { return stuck_sum_; }

  /// Any message is a sign of life.
  void hear(int from, const Message& message);
  void tick(std::int64_t sums, bool is_waiting);

  /// Each gives a message once the time-out has passed.
  std::optional<std::string> silence() const;
  std::optional<std::string> delay() const;
  /// On rank 0: words to add to a message, on who has not begun that sum.
  std::string absent_from(std::int64_t sum) const;

 private:
  using Clock = std::chrono::steady_clock;

  struct Peer {
    Clock::duration heard{};
    std::int64_t sums = 0;
  };

  bool is_overdue(Clock::duration since, std::chrono::milliseconds timeout) const;

  const Ranks* ranks_;
  Send send_;
  std::atomic<std::chrono::milliseconds> wanted_timeout_{std::chrono::minutes(10)};
  std::atomic<std::chrono::milliseconds> sum_timeout_{std::chrono::minutes(10)};
  std::atomic<std::int64_t> stuck_sum_ = 0;
  std::chrono::milliseconds timeout_{0};

  /// The times below leave out those in which the whole job was suspended.
  Clock::time_point last_tick_ = Clock::now();
  Clock::duration now_{}, last_sign_{}, waiting_since_{};
  std::int64_t sums_ = 0;
  /// By rank. Only rank 0 has more than one.
  std::vector<Peer> peers_;
};

}  // namespace millrace::mpi
