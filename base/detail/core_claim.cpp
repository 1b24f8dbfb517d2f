#include <atomic>
#include <utility>

#include <sched.h>

#include <millrace/base/detail/core_claim.hpp>

namespace millrace::detail {
namespace {

constexpr int no_core = -1;

std::atomic<int> claimed_core = no_core;
std::atomic<std::chrono::steady_clock::time_point> claim_ends;

// Where the system refuses, the thread stays as it is.
void avoid_core(int core) {
  thread_local int avoided = no_core;
  thread_local bool has_given_up = false;
  if (core == avoided) return;
  const int before = std::exchange(avoided, core);
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) != 0) return;
  if (has_given_up) CPU_SET(before, &cores);
  has_given_up = core != no_core && CPU_ISSET(core, &cores) && CPU_COUNT(&cores) > 1;
  if (has_given_up) CPU_CLR(core, &cores);
  sched_setaffinity(0, sizeof cores, &cores);
}

}  // namespace

void claim_core(std::chrono::nanoseconds time) {
  claimed_core.store(sched_getcpu(), std::memory_order_relaxed);
  claim_ends.store(std::chrono::steady_clock::now() + time, std::memory_order_relaxed);
}

bool is_core_claimed(std::chrono::steady_clock::time_point now) {
  return now < claim_ends.load(std::memory_order_relaxed);
}

void heed_core_claim() {
  const bool holds = is_core_claimed(std::chrono::steady_clock::now());
  avoid_core(holds ? claimed_core.load(std::memory_order_relaxed) : no_core);
}

void ignore_core_claim() {
  avoid_core(no_core);
}

}  // namespace millrace::detail
