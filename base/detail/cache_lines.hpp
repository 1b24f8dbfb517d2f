#pragma once

#include <cstddef>

namespace millrace::detail {

constexpr std::size_t cache_line = 64;

/// Starts to load memory that is in no cache, or in another core's. Between two chiplets, one cache
/// line takes as long as a small op.
inline void fetch_lines(const void* start, std::size_t bytes) {
  for (std::size_t offset = 0; offset < bytes; offset += cache_line) {
    __builtin_prefetch(static_cast<const std::byte*>(start) + offset);
  }
}

/// The same for memory that is about to be written, which the other cores must first give up.
inline void fetch_lines_to_write(const void* start, std::size_t bytes) {
  for (std::size_t offset = 0; offset < bytes; offset += cache_line) {
    const std::byte* line = static_cast<const std::byte*>(start) + offset;
#ifdef __x86_64__
    asm volatile("prefetchw (%0)" : : "r"(line));  // which the builtin uses only with -mprfchw
#else
    __builtin_prefetch(line, 1);
#endif
  }
}

}  // namespace millrace::detail
