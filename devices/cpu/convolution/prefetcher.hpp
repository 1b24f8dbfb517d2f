#pragma once

#include <cstddef>
#include <cstdint>

namespace millrace::cpu {

/// Memory that a later loop will need. It is never read, so it may reach past its tensor.
struct Upcoming {
  const void* start = nullptr;
  std::int64_t bytes = 0;

  /// One of `count` even parts.
  Upcoming part(std::int64_t index, std::int64_t count) const {
    return {static_cast<const std::byte*>(start) + (index * bytes / count), bytes / count};
  }
};

/// Fetches it into the second cache, an even share at each of `calls` calls, while other work goes
/// on. The processor's own prefetcher does not look that far.
class Prefetcher {
 public:
  Prefetcher(Upcoming memory, std::int64_t calls)
      : at_(static_cast<const std::byte*>(memory.start)),
        each_(memory.bytes == 0 ? 0 : ((memory.bytes / line) + calls - 1) / calls) {}

  void operator()() {
    for (std::int64_t i = 0; i < each_; ++i, at_ += line) __builtin_prefetch(at_, 0, 2);
  }

 private:
  static constexpr std::int64_t line = 64;

  const std::byte* at_;
  std::int64_t each_;
};

}  // namespace millrace::cpu
