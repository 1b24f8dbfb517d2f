#include <algorithm>
#include <filesystem>
#include <fstream>

#include <unistd.h>

#include <millrace/base/environment.hpp>
#include <millrace/devices/cuda/nearby_cores.hpp>

namespace millrace::cuda {
namespace {

/// Reads a list such as "0-15,32-47".
cpu_set_t read_core_list(const std::filesystem::path& path) {
  cpu_set_t cores{};
  std::ifstream file(path);
  for (int first = 0; file >> first; file.ignore()) {
    int last = first;
    if (file.peek() == '-') file.ignore() >> last;
    for (int core = std::max(first, 0); core <= std::min(last, CPU_SETSIZE - 1); ++core) {
      CPU_SET(core, &cores);
    }
  }
  return cores;
}

}  // namespace

NearbyCores::NearbyCores(const std::string& pci_address) {
  const std::filesystem::path sysfs = environment("MILLRACE_SYSFS", "/sys");
  int node = -1;
  std::ifstream file(sysfs / "bus/pci/devices" / pci_address / "numa_node");
  cpu_set_t allowed{};
  if (!(file >> node) || node < 0 || sched_getaffinity(getpid(), sizeof allowed, &allowed) != 0) {
    return;
  }
  cpu_set_t cores =
      read_core_list(sysfs / "devices/system/node" / ("node" + std::to_string(node)) / "cpulist");
  CPU_AND(&cores, &cores, &allowed);
  if (CPU_COUNT(&cores) > 0) cores_ = cores;
}

void NearbyCores::adopt_thread() const {
  if (cores_) sched_setaffinity(0, sizeof *cores_, &*cores_);
}

void NearbyCores::visit(const std::function<void()>& work) const {
  struct Home {
    ~Home() { sched_setaffinity(0, sizeof cores, &cores); }
    cpu_set_t cores;
  };
  cpu_set_t before{};
  if (!cores_ || sched_getaffinity(0, sizeof before, &before) != 0) return work();
  const Home home{before};
  adopt_thread();
  work();
}

}  // namespace millrace::cuda
