#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/base/size_text.hpp>
#include <millrace/devices/cuda/capture.hpp>
#include <millrace/devices/cuda/gpu.hpp>
#include <millrace/devices/cuda/kernels/kernels.hpp>

namespace millrace::cuda {
namespace {

cudaDeviceProp properties_of(int ordinal) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, ordinal), "describing the GPU");
  return properties;
}

}  // namespace

std::string device_name(int ordinal) {
  return "cuda:" + std::to_string(ordinal);
}

std::string pci_address(int ordinal) {
  const cudaDeviceProp properties = properties_of(ordinal);
  return fmt::format("{:04x}:{:02x}:{:02x}.0", properties.pciDomainID, properties.pciBusID,
                     properties.pciDeviceID);
}

std::string uuid_of(int ordinal) {
  const cudaUUID_t uuid = properties_of(ordinal).uuid;
  std::string text = "GPU";
  for (int place = 0; const char byte : uuid.bytes) {
    if (place == 0 || (place >= 4 && place <= 10 && place % 2 == 0)) text += '-';
    text += fmt::format("{:02x}", static_cast<unsigned char>(byte));
    ++place;
  }
  return text;
}

Gpu::Gpu(int device_ordinal, const DeviceOptions& device_options)
    : ordinal(device_ordinal), options(device_options), nearby(pci_address(ordinal)) {
  const cudaDeviceProp properties = properties_of(ordinal);
  capability = (10 * properties.major) + properties.minor;
  multiprocessors = properties.multiProcessorCount;
  memory_bytes = properties.totalGlobalMem;
  description =
      fmt::format("{}, {}, compute capability {}.{}", properties.name,
                  readable_size(properties.totalGlobalMem), properties.major, properties.minor);
  if (capability < 75) {
    throw InputError(fmt::format(
        "{} ({}) is too old: Millrace needs compute capability 7.5 (Turing) or newer; choose "
        "others with --devices",
        device_name(ordinal), description));
  }
  const DeviceGuard guard(ordinal);
  const cudaError_t status = look_up_a_kernel();
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorUnsupportedPtxVersion ||
      status == cudaErrorInvalidDeviceFunction) {
    cudaGetLastError();
    throw InputError(fmt::format(
        "this build has no code for {} ({}); build it again on this machine, or with {} in "
        "MILLRACE_CUDA_ARCHITECTURES",
        device_name(ordinal), description, capability));
  }
  check(status, "loading Millrace's kernels");
}

void Gpu::notice_once(const std::string& text) {
  const std::scoped_lock lock(notices_mutex_);
  if (notices_.insert(text).second) notice(device_name(ordinal) + ": " + text);
}

DeviceMemory Gpu::allocate(std::size_t bytes) {
  Capture::forbid("allocate memory");
  const auto create = [&](void** memory) {
    const cudaError_t status = cudaMalloc(memory, bytes);
    if (status == cudaSuccess) return;
    std::string what = fmt::format("{}: allocating {}", device_name(ordinal), readable_size(bytes));
    if (std::size_t free = 0, total = 0; cudaMemGetInfo(&free, &total) == cudaSuccess) {
      what += fmt::format(", with {} of {} free,", readable_size(free), readable_size(total));
    }
    check(status, what.c_str());
  };
  DeviceMemory memory(ordinal, create);
  ++allocations;
  return memory;
}

PinnedMemory Gpu::allocate_pinned(std::size_t bytes) {
  Capture::forbid("allocate memory");
  const std::string what = fmt::format("{}: allocating {} of pinned host memory",
                                       device_name(ordinal), readable_size(bytes));
  PinnedMemory memory(ordinal, [&](void** pinned) {
    nearby.visit([&] { check(cudaHostAlloc(pinned, bytes, cudaHostAllocPortable), what.c_str()); });
  });
  ++allocations;
  return memory;
}

}  // namespace millrace::cuda
