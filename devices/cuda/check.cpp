#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/devices/cuda/check.hpp>

namespace millrace::cuda {
namespace {

const char* cure_for(cudaError_t status) {
  switch (status) {
    case cudaErrorMemoryAllocation:
      return "; use a smaller --batch-size, or split the batch with --accumulate";
    case cudaErrorDevicesUnavailable:
      return "; another process holds the GPU (see nvidia-smi), so choose another with --devices";
    case cudaErrorIllegalAddress:
    case cudaErrorMisalignedAddress:
    case cudaErrorLaunchFailure:
      return "; an earlier kernel may be at fault, and compute-sanitizer will name it";
    default:
      return "";
  }
}

}  // namespace

void check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the user's next check on this thread would find it again
  const std::string message = fmt::format("{} failed: {} ({}){}", what, cudaGetErrorString(status),
                                          cudaGetErrorName(status), cure_for(status));
  if (status == cudaErrorMemoryAllocation) throw OutOfMemory(message);
  throw Error(message);
}

void throw_if_sticky(cudaStream_t stream) {
  cudaGetLastError();
  const cudaError_t status = cudaStreamQuery(stream);
  if (status != cudaErrorNotReady) check(status, "the GPU's work");
}

}  // namespace millrace::cuda
