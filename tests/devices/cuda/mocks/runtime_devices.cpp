// The runtime's devices, versions and errors.

#include <cstdio>
#include <utility>

#include "mocks/machine.hpp"

using namespace millrace::mocks;

namespace {

struct ErrorText {
  cudaError_t error;
  const char* name;
  const char* text;
};

ErrorText describe(cudaError_t error) {
  static constexpr ErrorText known[] = {
      {cudaSuccess, "cudaSuccess", "no error"},
      {cudaErrorInvalidValue, "cudaErrorInvalidValue", "invalid argument"},
      {cudaErrorMemoryAllocation, "cudaErrorMemoryAllocation", "out of memory"},
      {cudaErrorInsufficientDriver, "cudaErrorInsufficientDriver", "the driver is too old"},
      {cudaErrorNoDevice, "cudaErrorNoDevice", "no CUDA device"},
      {cudaErrorInvalidDevice, "cudaErrorInvalidDevice", "invalid device ordinal"},
      {cudaErrorNotReady, "cudaErrorNotReady", "device not ready"},
      {cudaErrorIllegalAddress, "cudaErrorIllegalAddress", "illegal memory access"},
      {cudaErrorLaunchOutOfResources, "cudaErrorLaunchOutOfResources", "too many resources"},
      {cudaErrorIllegalState, "cudaErrorIllegalState", "not possible in this state"},
      {cudaErrorStreamCaptureUnsupported, "cudaErrorStreamCaptureUnsupported",
       "not permitted during a capture"},
      {cudaErrorStreamCaptureInvalidated, "cudaErrorStreamCaptureInvalidated",
       "an earlier error spoilt the capture"},
      {cudaErrorStreamCaptureUnjoined, "cudaErrorStreamCaptureUnjoined", "a fork was not joined"},
  };
  for (const ErrorText& entry : known) {
    if (entry.error == error) return entry;
  }
  return {error, "cudaErrorUnknown", "unknown error"};
}

/// Any driver of the runtime's major version will do.
cudaError_t check_ordinal(int device) {
  const Settings& given = machine().settings;
  if (given.driver_version / 1000 < CUDART_VERSION / 1000) return cudaErrorInsufficientDriver;
  if (given.devices == 0) return cudaErrorNoDevice;
  return device >= 0 && device < given.devices ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaDeviceProp properties(int device) {
  cudaDeviceProp result{};
  std::snprintf(result.name, sizeof(result.name), "Host mock of a GPU");
  result.totalGlobalMem = static_cast<std::size_t>(machine().settings.memory_mib) << 20U;
  result.sharedMemPerBlock = std::size_t{48} << 10U;
  result.warpSize = 32;
  result.maxThreadsPerBlock = 1024;
  result.maxThreadsPerMultiProcessor = 2048;
  result.multiProcessorCount = machine().settings.multiprocessors;
  result.major = machine().settings.capability / 10;
  result.minor = machine().settings.capability % 10;
  result.unifiedAddressing = 1;
  const int card = machine().settings.first_card + device;
  result.pciDomainID = 0xd0b1;  // so that no real device is taken for it
  result.pciBusID = 0x1a + card;
  std::snprintf(result.uuid.bytes, sizeof(result.uuid.bytes), "card %d", card);
  return result;
}

}  // namespace

cudaError_t cudaGetDeviceCount(int* count) {
  const Call call(__func__);
  const cudaError_t error = check_ordinal(0);
  if (error == cudaSuccess) *count = machine().settings.devices;
  return report(error);
}

cudaError_t cudaSetDevice(int device) {
  Call call(__func__);
  if (const auto error = check_ordinal(device)) return report(error);
  call.begin(device);
  if (call.effect() == Effect::error) return report(cudaErrorUnknown);
  thread_device() = device;
  machine().counters.selected_devices |= std::uint64_t{1} << static_cast<unsigned>(device);
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = std::max(thread_device(), 0);
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int device) {
  const Call call(__func__);
  *prop = properties(device);
  return report(check_ordinal(device));
}

/// The cards are linked in pairs, 0 with 1 and 2 with 3.
cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  const Call call(__func__);
  for (const int ordinal : {device, peer}) {
    if (const auto error = check_ordinal(ordinal)) return report(error);
  }
  *can = device != peer && device / 2 == peer / 2 ? 1 : 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  if (least != nullptr) *least = 0;
  if (greatest != nullptr) *greatest = -5;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = settings().driver_version;
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetLastError() {
  return std::exchange(last_error(), cudaSuccess);
}

const char* cudaGetErrorName(cudaError_t error) {
  return describe(error).name;
}

const char* cudaGetErrorString(cudaError_t error) {
  return describe(error).text;
}
