#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>

#include <millrace/devices/cpu/denormals.hpp>

namespace millrace::cpu {

/// A replica's share of the TBB pool; the calling thread counts as one of its threads.
class Workers {
 public:
  explicit Workers(int threads);
  ~Workers();

  int threads() const { return threads_; }

  /// Calls `body(i)` for every i in [0, count), in parallel, and waits for all. In a
  /// `backend::WarmUp` it calls nothing.
  void run(std::int64_t count, const std::function<void(std::int64_t)>& body);

  /// The same with `body(i, seat)`. No two calls at one time have the same seat in [0, threads),
  /// and denormal results become zero.
  void run_seated(std::int64_t count, const std::function<void(std::int64_t, std::int64_t)>& body) {
    std::atomic<std::int64_t> next = 0;
    run(std::min<std::int64_t>(count, threads_), [&](std::int64_t seat) {
      const FlushDenormals flush;
      for (std::int64_t i = next++; i < count; i = next++) body(i, seat);
    });
  }

  /// Covers `items` items of `width` elements each with calls of `body(first, count)`. The cuts
  /// never depend on the number of threads, and small work stays on the calling thread.
  template <class Body>
  void split(std::int64_t items, std::int64_t width, const Body& body) {
    if (items * width < least_shared_elements) {
      body(std::int64_t{0}, items);
      return;
    }
    const std::int64_t step = std::max<std::int64_t>(part_elements / width, 1);
    run((items + step - 1) / step,
        [&](std::int64_t part) { body(part * step, std::min(step, items - (part * step))); });
  }

  /// The same with a call of `body(item)` for each.
  template <class Body>
  void for_each(std::int64_t items, std::int64_t width, const Body& body) {
    split(items, width, [&](std::int64_t first, std::int64_t count) {
      for (std::int64_t item = first; item < first + count; ++item) body(item);
    });
  }

  static constexpr std::int64_t part_elements = 32'768;
  static constexpr std::int64_t least_shared_elements = 4 * part_elements;

 private:
  struct Arena;

  int threads_;
  std::unique_ptr<Arena> arena_;
};

/// The version of the TBB library that is loaded.
const char* workers_version();

}  // namespace millrace::cpu
