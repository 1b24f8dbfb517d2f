#include <algorithm>
#include <string>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <millrace/base/error.hpp>
#include <millrace/devices/inventory.hpp>
#include <millrace/models/detail/parameter_groups.hpp>
#include <millrace/training/detail/like_gpus.hpp>
#include <millrace/training/options/values.hpp>

namespace millrace::detail {
namespace {

std::string kind_of_gpu(const Device& gpu) {
  const std::string description = gpu.description();
  auto parts = split(description, ',');
  // The memory varies with a card's settings, and changes no result.
  std::erase_if(parts, [](const auto& part) { return part.ends_with("iB"); });
  std::string kind = fmt::format("{}", fmt::join(parts, ","));
  if (gpu.kind() != DeviceKind::cuda) return kind;
  for (const auto& [library, version] : cuda_library_versions()) {
    if (library.starts_with("cuBLAS")) kind += fmt::format(" with {} {}", library, version);
  }
  return kind;
}

}  // namespace

void expect_like_gpus(const Training& training, const Devices& devices, const ProcessGroup& group) {
  const auto takes_matrices = [](const auto& one) { return one.optimizer->takes_matrices; };
  if (devices[0]->kind() == DeviceKind::cpu ||
      std::ranges::none_of(trained_groups(training), takes_matrices)) {
    return;
  }
  std::vector<std::string> kinds{kind_of_gpu(*devices[0])};
  if (group.ranks()) kinds = group.ranks()->all_gather(kinds[0]);
  for (const auto& device : devices) kinds.push_back(kind_of_gpu(*device));
  const auto unlike = std::ranges::adjacent_find(kinds, std::ranges::not_equal_to{});
  if (unlike == kinds.end()) return;
  throw InputError(
      fmt::format("Muon needs GPUs of one kind, or their weights drift apart, but these are '{}' "
                  "and '{}'; choose "
                  "like ones with --devices, or pass --optimizer adamw",
                  unlike[0], unlike[1]));
}

}  // namespace millrace::detail
