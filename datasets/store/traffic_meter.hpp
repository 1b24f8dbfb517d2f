#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>

#include <millrace/datasets/block_store.hpp>

namespace millrace::detail {

/// Adds up a store's `StoreTraffic`, with the fetches and waits that are still under way.
class TrafficMeter {
 public:
  /// Counts one thread for as long as it lives.
  template <bool is_fetch>
  class Span {
   public:
    explicit Span(TrafficMeter& meter) : meter_(meter) { change(1); }
    Span(const Span&) = delete;
    Span& operator=(const Span&) = delete;
    ~Span() { change(-1); }

   private:
    void change(int threads) {
      const std::scoped_lock lock(meter_.mutex_);
      meter_.catch_up();
      (is_fetch ? meter_.fetching_ : meter_.waiting_) += threads;
    }

    TrafficMeter& meter_;
  };
  using Fetch = Span<true>;
  using Wait = Span<false>;

  void add(std::int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    traffic_.bytes += bytes;
  }

  StoreTraffic traffic() {
    const std::scoped_lock lock(mutex_);
    catch_up();
    return traffic_;
  }

 private:
  void catch_up() {
    const auto now = std::chrono::steady_clock::now();
    const double seconds = std::chrono::duration<double>(now - counted_until_).count();
    if (fetching_ > 0) traffic_.fetching_seconds += seconds;
    traffic_.waiting_seconds += waiting_ * seconds;
    counted_until_ = now;
  }

  std::mutex mutex_;
  StoreTraffic traffic_;
  int fetching_ = 0, waiting_ = 0;
  std::chrono::steady_clock::time_point counted_until_;
};

}  // namespace millrace::detail
