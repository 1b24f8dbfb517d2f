#include <algorithm>
#include <cstdint>

#include <sched.h>

#include <millrace/devices/mpi/core_share.hpp>

namespace millrace::backend {
namespace {

bool masks_overlap(const std::string& left, const std::string& right) {
  for (std::size_t cpu = 0; cpu < std::min(left.size(), right.size()); ++cpu) {
    if (left[cpu] == '1' && right[cpu] == '1') return true;
  }
  return false;
}

}  // namespace

std::string affinity_mask() {
  cpu_set_t set{};
  sched_getaffinity(0, sizeof set, &set);
  std::string mask;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) mask += CPU_ISSET(cpu, &set) ? '1' : '0';
  mask.erase(mask.find_last_of('1') + 1);
  return mask;
}

int core_share(const std::string& own, std::span<const std::string> masks, int usable) {
  const std::int64_t cores = std::ranges::count(own, '1');
  const std::int64_t sharers =
      std::ranges::count_if(masks, [&](const auto& mask) { return masks_overlap(own, mask); });
  std::int64_t share = cores / std::max<std::int64_t>(sharers, 1);
  if (usable < cores || cores == 0) share = usable / std::ssize(masks);
  return static_cast<int>(std::max<std::int64_t>(share, 1));
}

}  // namespace millrace::backend
