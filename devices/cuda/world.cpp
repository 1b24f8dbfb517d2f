#include <map>
#include <sstream>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/devices/cuda/gpu.hpp>
#include <millrace/devices/cuda/world.hpp>

namespace millrace::cuda {

World World::gather(std::span<const int> ordinals, const std::shared_ptr<Ranks>& ranks) {
  if (!ranks) return {.gpus = static_cast<int>(ordinals.size())};
  std::string own;
  for (const int ordinal : ordinals) own += uuid_of(ordinal) + "\n";

  World world{ranks};
  std::map<std::pair<std::string, std::string>, int> holders;  // by host and GPU
  for (int rank = 0; const std::string& list : ranks->all_gather(own)) {
    if (rank == ranks->rank()) world.before = world.gpus;
    std::istringstream lines(list);
    for (std::string uuid; std::getline(lines, uuid); ++world.gpus) {
      const auto [holder, is_new] = holders.try_emplace({ranks->host(rank), uuid}, rank);
      if (is_new) continue;
      throw InputError(fmt::format(
          "rank {} and {} both have {}, but NCCL needs a GPU for each; start no more ranks on a "
          "host than it has GPUs, and pass --devices cuda to share them out",
          holder->second, ranks->name(rank), uuid));
    }
    ++rank;
  }
  return world;
}

}  // namespace millrace::cuda
