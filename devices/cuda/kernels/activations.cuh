#pragma once

// The activations that both the general functions and the fused kernels compute.

#include <cmath>
#include <numbers>

#include <millrace/devices/cuda/launch.cuh>

namespace millrace::cuda {

__device__ inline float sigmoid_of(float x) {
  return 1 / (1 + expf(-x));
}

__device__ inline float silu_slope(float x) {
  const float gate = sigmoid_of(x);
  return fmaf(gate * (1 - gate), x, gate);
}

__device__ inline float normal_below(float x) {
  return 0.5F * erfcf(x * (-1 / std::numbers::sqrt2_v<float>));
}

__device__ inline float exact_gelu_slope(float x) {
  constexpr float density_at_0 = std::numbers::inv_sqrtpi_v<float> / std::numbers::sqrt2_v<float>;
  return fmaf(density_at_0 * expf(-0.5F * x * x), x, normal_below(x));
}

}  // namespace millrace::cuda
