#pragma once

// The few instructions that a profile asked for, each with a plain twin for the host.

#include <cmath>

#include <millrace/devices/cuda/launch.cuh>

namespace millrace::cuda {

/// For 16-bit results, in a quarter of the instructions. It is good to (2 + |value|) * 2^-23, and
/// gives 0 for what is subnormal.
__device__ inline float quick_exp(float value) {
#ifdef __CUDA_ARCH__
  constexpr float log2_e = 1.4426950408889634F;
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value * log2_e));
  return result;
#else
  return expf(value);
#endif
}

constexpr int cache_line_bytes = 128;

/// Starts to bring this address's line into the L2 cache.
__device__ inline void prefetch([[maybe_unused]] const void* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
#endif
}

}  // namespace millrace::cuda
