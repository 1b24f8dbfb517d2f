#pragma once

#include <span>
#include <string>

#include <millrace/devices/device.hpp>
#include <millrace/devices/inventory.hpp>

namespace millrace::backend {

/// Blocks until the event is reached. Returns the error that its device met instead, or null.
std::exception_ptr wait_on_host(const Event& event);

Devices open_cpu_devices(int replicas, const DeviceOptions& options);

/// What the CUDA library offers once it is loaded.
class CudaBackEnd {
 public:
  virtual ~CudaBackEnd() = default;

  /// Throws `InputError`, with the cause and the cure, if there is no usable GPU.
  virtual int device_count() const = 0;
  /// Tells a GPU from all others, whatever number a process has for it. It opens nothing.
  virtual std::string identity(int ordinal) const = 0;
  /// Whether the driver lets one GPU reach the other's memory. It opens nothing.
  virtual bool has_peer_access(int ordinal, int other) const = 0;
  /// The ordinals are distinct and below `device_count()`.
  virtual Devices open(std::span<const int> ordinals, const DeviceOptions& options) const = 0;
  virtual Versions versions() const = 0;
};

/// Loads the CUDA library on the first call. Throws `InputError`, with the cause and the cure, if
/// it or something that it needs is missing.
const CudaBackEnd& cuda_back_end();

/// Whether there is a sign of an NVIDIA GPU or its driver, so that using the CPU needs a reason.
bool may_have_gpu();

/// For `auto`: says that the CPU takes the place of a GPU that cannot be used. Returns the
/// `Device::gpu_problem`.
std::string announce_fallback(const std::string& cause_and_cure);

}  // namespace millrace::backend
