#include <algorithm>
#include <iterator>

#include <millrace/apps/doctor.hpp>
#include <millrace/apps/doctor/checks.hpp>
#include <millrace/base/error.hpp>

namespace millrace {

bool DoctorReport::healthy() const {
  const auto sound = [](const DeviceResult& device) {
    return std::ranges::all_of(device.ops, [](const OpResult& op) { return op.problem.empty(); });
  };
  return !devices.empty() && std::ranges::all_of(devices, sound) && all_reduce.problem.empty();
}

DoctorReport doctor(const std::string& devices, const DeviceOptions& options) {
  if (devices.starts_with("sim:")) {
    throw InputError(
        "--devices " + devices +
        " computes nothing, so only profile and graph take it; use cpu:N for N real replicas");
  }
  DoctorReport report{.versions = {{"Millrace", MILLRACE_VERSION}}, .usable_cores = usable_cores()};
  const bool has_ranks = options.ranks && options.ranks->size() > 1;
  Devices opened;
  try {
    opened = open_devices(devices, options);
  } catch (const InputError&) {
    throw;
  } catch (const Error& error) {
    // GPUs make their first sums as they are opened. Other ranks must hear of the failure.
    if (has_ranks) throw;
    report.all_reduce.problem = error.what();
  }
  std::ranges::copy(cpu_library_versions(), std::back_inserter(report.versions));
  try {
    std::ranges::copy(cuda_library_versions(), std::back_inserter(report.versions));
  } catch (const Error& error) {
    report.cuda_unavailable = error.what();
  }

  DeviceOptions alone = options;
  alone.ranks = nullptr;
  const Devices reference = open_devices("cpu", alone);
  for (const auto& device : opened) {
    report.devices.push_back({device->name(), device->description(), device->kind(),
                              checkup::check_ops(*device, *reference.front())});
  }
  if (!opened.empty()) report.all_reduce = checkup::check_all_reduce(opened);
  if (report.cuda_unavailable.empty() && (opened.empty() || opened[0]->kind() != DeviceKind::cpu)) {
    report.advice =
        checkup::advice_on(checkup::Links::current(), !report.all_reduce.problem.empty());
  }
  if (has_ranks) checkup::add_other_ranks(report, *options.ranks);
  return report;
}

}  // namespace millrace
