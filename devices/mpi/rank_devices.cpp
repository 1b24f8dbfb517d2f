#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/devices/backend/backend.hpp>
#include <millrace/devices/mpi/link.hpp>
#include <millrace/devices/mpi/rank_devices.hpp>

namespace millrace::backend {
namespace {

/// Sets `problem` if there is a GPU that cannot be used.
std::string best_kind(std::string& problem) {
  if (!may_have_gpu()) return "cpu";
  try {
    cuda_back_end().device_count();
    return "cuda";
  } catch (const InputError& error) {
    problem = error.what();
    return "cpu";
  }
}

void check_one_kind(std::string_view spec, Ranks& ranks) {
  const std::vector<std::string> kinds = ranks.all_gather(spec.substr(0, spec.find(':')));
  for (int rank = 0; rank < ranks.size(); ++rank) {
    if (kinds[rank] == kinds[0]) continue;
    throw InputError(
        fmt::format("{} would use {} devices, but {} {}; give all one kind with --devices, and see "
                    "millrace doctor on each host",
                    ranks.name(0), kinds[0], ranks.name(rank), kinds[rank]));
  }
}

void introduce(const Devices& devices, const std::shared_ptr<Ranks>& ranks) {
  RemoteDevices remote{ranks};
  const std::vector<std::string> counts = ranks->all_gather(std::to_string(devices.size()));
  for (int rank = 0; rank < ranks->size(); ++rank) {
    if (rank != ranks->rank()) remote.count += std::stoi(counts[rank]);
    if (rank < ranks->rank()) remote.before = remote.count;
  }
  for (const auto& device : devices) device->set_remote(remote);
}

}  // namespace

Devices open_with_ranks(std::string_view spec, DeviceOptions options, const OpenOwn& open) {
  const std::shared_ptr<Ranks> ranks = options.ranks;
  if (ranks->size() == 1) {
    options.ranks = nullptr;
    return open(spec, options);
  }
  std::string problem;
  const std::string chosen = spec == "auto" ? best_kind(problem) : std::string(spec);
  if (!problem.empty()) problem = announce_fallback(problem);
  check_one_kind(chosen, *ranks);
  if (options.threads == 0) options.threads = ranks->cores();
  Devices devices = open(chosen, options);
  for (const auto& device : devices) device->set_gpu_problem(problem);
  introduce(devices, ranks);

  if (RankLink* link = ranks->link()) {
    link->set_timeouts(options.timeout, options.timeout);
    for (const std::weak_ptr<Device> device : devices) {
      link->on_failure([device](const std::string& message) {
        if (const auto alive = device.lock()) alive->abort(message);
      });
    }
  }
  return devices;
}

std::vector<int> own_gpus(std::span<const int> ordinals, Ranks& ranks) {
  // A launcher may show each rank its own GPUs, all numbered from 0.
  std::string choice;
  for (const int ordinal : ordinals) choice += cuda_back_end().identity(ordinal) + " ";
  return own_gpus(ordinals, ranks, ranks.all_gather(choice));
}

std::vector<int> own_gpus(std::span<const int> ordinals, const Ranks& ranks,
                          std::span<const std::string> choices) {
  const int own = ranks.rank();
  std::int64_t sharers = 0;
  std::int64_t place = 0;
  for (int rank = 0; rank < ranks.size(); ++rank) {
    if (rank == own) place = sharers;
    if (ranks.host(rank) == ranks.host(own) && choices[rank] == choices[own]) ++sharers;
  }
  const std::int64_t gpus = std::ssize(ordinals);
  if (gpus < sharers) {
    throw InputError(
        fmt::format("{} ranks on {} have {} GPU{} between them; start at most one rank for each",
                    sharers, ranks.host(own), gpus, gpus == 1 ? "" : "s"));
  }
  return {ordinals.begin() + (gpus * place / sharers),
          ordinals.begin() + (gpus * (place + 1) / sharers)};
}

}  // namespace millrace::backend
