#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <set>

#include <regex.h>
#include <sched.h>
#include <unistd.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/environment.hpp>
#include <millrace/devices/mpi/binding.hpp>
#include <millrace/devices/mpi/process_info.hpp>

namespace millrace::backend {
namespace {

// `--map-by node`, `slot` and `ppr:N:node` choose hosts, and leave the binding to the default.
constexpr const char* binding_words =
    " --?(bind-?to|cpu-(set|list)|cpus-per-|rankfile|rf )|:pe=|pe-list=|rankfile:|"
    "hwloc_default_(binding_policy|cpu_list)|"
    "(map-?by|mapping_policy)[ =](ppr:[0-9]+:)?(hwthread|core|l[123]cache|numa|socket|package)|"
    "[ /=](taskset|hwloc-bind|likwid-pin) |numactl.* -(C|N|-physcpubind|-cpunodebind)";

/// Hardware threads of one core count once.
int physical_cores(const cpu_set_t& mask) {
  std::set<std::string> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &mask)) continue;
    std::string siblings = std::to_string(cpu);
    std::ifstream("/sys/devices/system/cpu/cpu" + siblings + "/topology/thread_siblings_list") >>
        siblings;
    cores.insert(siblings);
  }
  return static_cast<int>(cores.size());
}

std::string numa_node_of(int cpu) {
  const auto nodes =
      detail::files_with_prefix("/sys/devices/system/cpu/cpu" + std::to_string(cpu), "node");
  return nodes.empty() ? "" : nodes[0].filename();
}

/// mpirun binds up to two ranks to a core each, from the first on, and more to a NUMA node or a
/// package.
bool is_default_binding(const cpu_set_t& own, const cpu_set_t& all) {
  if (physical_cores(own) == 1) {
    int first = 0;
    while (!CPU_ISSET(first, &all)) ++first;
    return CPU_ISSET(first, &own) || environment("OMPI_COMM_WORLD_LOCAL_RANK") != "0";
  }
  std::set<std::string> inside;
  std::set<std::string> outside;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &all)) (CPU_ISSET(cpu, &own) ? inside : outside).insert(numa_node_of(cpu));
  }
  return std::ranges::none_of(inside, [&](const auto& node) { return outside.contains(node); });
}

/// mpirun, or its daemon on another host. Scripts may stand in between. 0 if there is none.
pid_t launching_daemon() {
  for (pid_t process = getppid(); process > 0; process = parent_of(process)) {
    const std::string name = status_of(process, "Name:");
    for (const char* start : {"prte", "orte", "mpirun", "mpiexec"}) {
      if (name.starts_with(start)) return process;
    }
  }
  return 0;
}

bool masks_overlap(const std::string& left, const std::string& right) {
  for (std::size_t cpu = 0; cpu < std::min(left.size(), right.size()); ++cpu) {
    if (left[cpu] == '1' && right[cpu] == '1') return true;
  }
  return false;
}

}  // namespace

bool asks_for_binding() {
  const pid_t daemon = launching_daemon();
  const std::string words = words_of(daemon, "cmdline") + words_of(daemon, "environ", "PRTE_MCA_") +
                            " " + environment("OMPI_COMMAND") + " " + environment("OMPI_ARGV");
  regex_t pattern{};
  if (regcomp(&pattern, binding_words, REG_EXTENDED | REG_ICASE | REG_NOSUB) != 0) return true;
  const bool matches = regexec(&pattern, words.c_str(), 0, nullptr, 0) == 0;
  regfree(&pattern);
  return matches;
}

void undo_default_binding() {
  const std::string ranks_on_host = environment("OMPI_COMM_WORLD_LOCAL_SIZE");
  const pid_t daemon = ranks_on_host.empty() ? 0 : launching_daemon();
  cpu_set_t own{};
  cpu_set_t all{};
  if (daemon == 0 || sched_getaffinity(0, sizeof own, &own) != 0 ||
      sched_getaffinity(daemon, sizeof all, &all) != 0 ||
      physical_cores(all) <= physical_cores(own) * std::stoi(ranks_on_host) ||
      !is_default_binding(own, all)) {
    return;
  }
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    sched_setaffinity(std::stoi(thread.path().filename()), sizeof all, &all);
  }
}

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
