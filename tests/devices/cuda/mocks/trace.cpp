#include "mocks/trace.hpp"

#include <algorithm>
#include <bit>
#include <span>
#include <utility>

#include "shim/grid.hpp"

namespace millrace::mocks {
namespace {

/// A bit for each byte of an allocation. All are clear between kernels.
class Marks {
 public:
  void cover(std::size_t bytes) { words_.resize(std::max(words_.size(), (bytes / 64) + 1)); }

  /// `size` is 1 to 64.
  [[gnu::always_inline]] void set(std::size_t offset, std::size_t size) {
    const std::uint64_t bits = ~std::uint64_t{0} >> (64 - size);
    const std::size_t word = offset / 64;
    const std::size_t shift = offset % 64;
    words_[word] |= bits << shift;
    if (shift + size > 64) words_[word + 1] |= bits >> (64 - shift);
    first_ = std::min(first_, word);
    end_ = std::max(end_, word + 2);
  }

  /// Appends the runs of set bits to `ranges`, and clears them.
  void collect(const std::shared_ptr<Allocation>& allocation, Use use, std::vector<Range>& ranges) {
    std::size_t run_end = SIZE_MAX;
    for (std::size_t word = first_; word < std::min(end_, words_.size()); ++word) {
      for (std::uint64_t bits = std::exchange(words_[word], 0); bits != 0;) {
        const int skip = std::countr_zero(bits);
        const int size = std::countr_one(bits >> skip);
        const std::size_t offset = (word * 64) + skip;
        if (offset != run_end) ranges.push_back({allocation, offset, 0, use});
        ranges.back().size += size;
        run_end = offset + size;
        bits &= bits + (std::uint64_t{1} << skip);
      }
    }
    first_ = SIZE_MAX;
    end_ = 0;
  }

 private:
  std::vector<std::uint64_t> words_;
  std::size_t first_ = SIZE_MAX;
  std::size_t end_ = 0;
};

struct Window {
  std::uintptr_t start = 0;
  std::size_t size = 0;
  Marks reads, writes;
};

struct Tracer {
  const char* name;
  std::uintptr_t region;
  std::span<Window> windows;
};

constinit thread_local const Tracer* tracer = nullptr;

[[noreturn]] void out_of_bounds(std::uintptr_t address, std::size_t size, Use use) {
  const auto distance = [&](const Window& window) {
    return std::min(window.start - address,
                    address - window.start - std::min(window.size, address - window.start));
  };
  std::string where;
  if (!tracer->windows.empty()) {
    const Window& nearest = *std::ranges::min_element(tracer->windows, {}, distance);
    where = " at offset " + std::to_string(static_cast<std::intptr_t>(address - nearest.start)) +
            " of " + std::to_string(nearest.size);
  }
  shim::breach(std::string(tracer->name) + ": out of bounds: thread " +
               std::to_string(threadIdx.x) + " of block " + std::to_string(blockIdx.x) +
               (use == Use::write ? " writes " : " reads ") + std::to_string(size) + " bytes" +
               where);
}

[[gnu::always_inline]] inline void touch(const volatile void* pointer, std::size_t size, Use use) {
  const auto address = reinterpret_cast<std::uintptr_t>(pointer);
  if (tracer == nullptr || address - tracer->region >= region_bytes) return;
  for (Window& window : tracer->windows) {
    const std::size_t offset = address - window.start;
    if (offset >= window.size || size > window.size - offset) continue;
    Marks& marks = use == Use::write ? window.writes : window.reads;
    for (std::size_t done = 0; done < size; done += 64) {
      marks.set(offset + done, std::min<std::size_t>(size - done, 64));
    }
    return;
  }
  out_of_bounds(address, size, use);
}

}  // namespace

std::vector<Range> trace(const char* name, const std::vector<Range>& arguments,
                         const std::function<void()>& kernel) {
  std::vector<std::shared_ptr<Allocation>> allocations;
  for (const Range& argument : arguments) {
    if (std::ranges::count(allocations, argument.allocation) > 0) continue;
    allocations.push_back(argument.allocation);
  }
  thread_local std::vector<Window> windows;
  windows.resize(std::max(windows.size(), allocations.size()));
  for (std::size_t i = 0; i < allocations.size(); ++i) {
    windows[i].start = reinterpret_cast<std::uintptr_t>(allocations[i]->bytes);
    windows[i].size = allocations[i]->size;
    windows[i].reads.cover(windows[i].size);
    windows[i].writes.cover(windows[i].size);
  }

  const Tracer active{name, backing_region(), std::span(windows).first(allocations.size())};
  tracer = &active;
  kernel();
  tracer = nullptr;

  std::vector<Range> used;
  for (std::size_t i = 0; i < allocations.size(); ++i) {
    windows[i].reads.collect(allocations[i], Use::read, used);
    windows[i].writes.collect(allocations[i], Use::write, used);
  }
  return used;
}

// In a build with the real TSan these names are taken, and nothing is traced.
#ifdef MILLRACE_MOCKS_TRACE
#define MILLRACE_PLAIN_HOOKS(size)               \
  void __tsan_read##size(const void* address) {  \
    touch(address, size, Use::read);             \
  }                                              \
  void __tsan_write##size(const void* address) { \
    touch(address, size, Use::write);            \
  }

// Atomic changes count as reads: they conflict with plain writes, but not with one another.
#define MILLRACE_ATOMIC_HOOKS(bits, T)                                                     \
  T __tsan_atomic##bits##_load(const T* cell, int) {                                       \
    touch(cell, sizeof(T), Use::read);                                                     \
    return __atomic_load_n(cell, __ATOMIC_SEQ_CST);                                        \
  }                                                                                        \
  T __tsan_atomic##bits##_fetch_add(T* cell, T value, int) {                               \
    return __atomic_fetch_add(cell, value, __ATOMIC_SEQ_CST);                              \
  }                                                                                        \
  bool __tsan_atomic##bits##_compare_exchange_strong(T* cell, T* old, T value, int, int) { \
    return __atomic_compare_exchange_n(cell, old, value, false, __ATOMIC_SEQ_CST,          \
                                       __ATOMIC_SEQ_CST);                                  \
  }

extern "C" {
MILLRACE_PLAIN_HOOKS(1)
MILLRACE_PLAIN_HOOKS(2)
MILLRACE_PLAIN_HOOKS(4)
MILLRACE_PLAIN_HOOKS(8)
MILLRACE_PLAIN_HOOKS(16)
MILLRACE_ATOMIC_HOOKS(8, std::uint8_t)
MILLRACE_ATOMIC_HOOKS(32, std::uint32_t)
MILLRACE_ATOMIC_HOOKS(64, std::uint64_t)

void __tsan_read_range(const void* address, std::size_t size) {
  touch(address, size, Use::read);
}
void __tsan_write_range(const void* address, std::size_t size) {
  touch(address, size, Use::write);
}
void __tsan_vptr_update(void* /*address*/, void* /*value*/) {}
void __tsan_func_entry(void* /*caller*/) {}
void __tsan_func_exit() {}
void __tsan_init() {}
}
#endif

}  // namespace millrace::mocks
