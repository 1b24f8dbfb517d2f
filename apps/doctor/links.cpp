#include <filesystem>

#include <fmt/format.h>

#include <millrace/apps/doctor/checks.hpp>

namespace millrace::checkup {

Links Links::current() {
  Links links{.gpus = gpu_count()};
  for (int one = 0; one < links.gpus; ++one) {
    for (int other = one + 1; other < links.gpus; ++other) {
      if (has_peer_access(one, other) && has_peer_access(other, one)) continue;
      links.without_peer_access.emplace_back(one, other);
    }
  }
  std::error_code error;
  const std::uintmax_t available = std::filesystem::space("/dev/shm", error).available;
  links.free_shared_memory = error ? 0 : available;
  links.has_iommu = !std::filesystem::is_empty("/sys/class/iommu", error) && !error;
  return links;
}

std::vector<std::string> advice_on(const Links& links, bool all_reduce_failed) {
  std::vector<std::string> advice;
  if (links.gpus < 2) return advice;
  constexpr std::uintmax_t enough = 512 << 20;
  if (const std::uintmax_t room = links.free_shared_memory.value_or(enough); room < enough) {
    advice.push_back(fmt::format(
        "/dev/shm has {} MiB free, and NCCL keeps buffers there; start the container with "
        "--shm-size=1g --ulimit memlock=-1, or set NCCL_SHM_DISABLE=1.",
        room >> 20U));
  }
  const auto& apart = links.without_peer_access;
  const int pairs = links.gpus * (links.gpus - 1) / 2;
  if (!apart.empty()) {
    advice.push_back(fmt::format(
        "{} of {} pairs of GPUs, such as cuda:{} and cuda:{}, have no peer access, so their "
        "gradients pass through the host, which is slower; nvidia-smi topo -m shows the links.",
        apart.size(), pairs, apart[0].first, apart[0].second));
  }
  if (all_reduce_failed && std::ssize(apart) < pairs) {
    advice.push_back(fmt::format(
        "Peer access can be offered and yet hang or spoil data{}. If doctor passes with "
        "NCCL_P2P_DISABLE=1, keep that setting, or turn the IOMMU and PCI ACS off in the BIOS.",
        links.has_iommu ? ", above all behind an IOMMU such as this machine's" : ""));
  }
  return advice;
}

}  // namespace millrace::checkup
