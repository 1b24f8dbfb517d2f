#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <millrace/devices/device.hpp>
#include <millrace/devices/inventory.hpp>

namespace millrace {

/// What `doctor` found. Each `problem` is empty if all is well.
struct DoctorReport {
  /// One op in one type, against a CPU device.
  struct OpResult {
    std::string op;
    DType type = DType::f32;
    std::string problem;
  };

  struct DeviceResult {
    std::string name;
    std::string description;
    DeviceKind kind = DeviceKind::cpu;
    std::vector<OpResult> ops;
  };

  struct AllReduceResult {
    std::int64_t bytes = 0;
    double seconds = 0;  // the best of several, each on its slowest device
    std::string problem;
  };

  /// Millrace's, then each library's.
  Versions versions;
  int usable_cores = 0;
  /// Why no GPU can be used; empty if one can. This alone is not unhealthy.
  std::string cuda_unavailable;
  std::vector<DeviceResult> devices;
  AllReduceResult all_reduce;
  /// What about this machine would slow an all-reduce down or explain its failure, each with its
  /// cure. This alone is not unhealthy.
  std::vector<std::string> advice;

  bool healthy() const;
};

/// Opens `devices` as `open_devices` does, throwing its `InputError`, and tries them out. With
/// `options.ranks`, all ranks call it, and each gets the devices of all.
DoctorReport doctor(const std::string& devices, const DeviceOptions& options = {});

/// Lines for a terminal, each ending in a newline.
std::string to_text(const DoctorReport& report);
/// One object.
std::string to_json(const DoctorReport& report);

}  // namespace millrace
