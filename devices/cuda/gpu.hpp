#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <set>
#include <string>

#include <millrace/devices/cuda/handle.hpp>
#include <millrace/devices/cuda/nearby_cores.hpp>
#include <millrace/devices/device.hpp>

namespace millrace::cuda {

/// As "cuda:1".
std::string device_name(int ordinal);

/// As "0000:3b:00.0".
std::string pci_address(int ordinal);

/// As nvidia-smi -L has it: "GPU-" and 32 hexadecimal digits in five groups.
std::string uuid_of(int ordinal);

/// One card: its facts, its settings and its memory.
struct Gpu {
  /// Throws `InputError` if the card is too old, or this build has no code for it.
  Gpu(int device_ordinal, const DeviceOptions& device_options);

  /// Running out of memory throws, but does not fail the device.
  DeviceMemory allocate(std::size_t bytes);
  /// On the card's NUMA node.
  PinnedMemory allocate_pinned(std::size_t bytes);

  /// Tells the user, after the card's name, unless they have been told the same.
  void notice_once(const std::string& text);

  int ordinal;
  DeviceOptions options;
  NearbyCores nearby;
  std::string description;
  int capability = 0;  // 75 for compute capability 7.5
  int multiprocessors = 0;
  std::size_t memory_bytes = 0;
  std::atomic<std::int64_t> allocations = 0;
  std::atomic<std::int64_t> plans = 0;

 private:
  std::mutex notices_mutex_;
  std::set<std::string> notices_;
};

/// Memory for a trial to write to in place of a tensor. It is allocated when first asked for, and
/// is too large to keep in a workspace.
class StandIn {
 public:
  StandIn(Gpu& gpu, const TensorView& like) : gpu_(&gpu), view_(like) {}

  const TensorView& get() {
    if (memory_.get() == nullptr) memory_ = gpu_->allocate(view_.bytes());
    view_.data = memory_.get();
    return view_;
  }

 private:
  Gpu* gpu_;
  TensorView view_;
  DeviceMemory memory_;
};

}  // namespace millrace::cuda
