#pragma once

#include <functional>

#include <cuda_runtime_api.h>

namespace millrace::cuda {

/// The least of a few runs of `work`, which has run before and so has loaded its kernels. It waits
/// for the stream. The device must be current.
float milliseconds_for(int ordinal, cudaStream_t stream, const std::function<void()>& work);

}  // namespace millrace::cuda
