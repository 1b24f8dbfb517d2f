#pragma once

// The shape of a launch, and sums across its threads.

#include <algorithm>
#include <cmath>
#include <cstdint>

#include <millrace/devices/cuda/kernels/kernels.hpp>
#include <millrace/devices/cuda/launch.cuh>

namespace millrace::cuda {

constexpr int warp_threads = 32;
constexpr int block_threads = 256;
constexpr int block_warps = block_threads / warp_threads;
constexpr int largest_block = warp_threads * warp_threads;

constexpr std::int64_t divide_up(std::int64_t count, std::int64_t divisor) {
  return (count + divisor - 1) / divisor;
}

/// The blocks for `tasks` that each fill one, but no more than the GPU holds at once: kernels
/// stride over the rest.
inline unsigned blocks_for(const LaunchContext& context, std::int64_t tasks) {
  constexpr std::int64_t blocks_per_multiprocessor = 2048 / block_threads;
  return static_cast<unsigned>(
      std::clamp<std::int64_t>(tasks, 1, context.multiprocessors * blocks_per_multiprocessor));
}

/// The same for tasks that each take a thread.
inline unsigned blocks_for_threads(const LaunchContext& context, std::int64_t tasks) {
  return blocks_for(context, divide_up(tasks, block_threads));
}

__device__ inline int thread_in_block() {
  return static_cast<int>(threadIdx.x);
}

__device__ inline std::int64_t thread_in_grid() {
  return (static_cast<std::int64_t>(blockIdx.x) * block_threads) + threadIdx.x;
}

__device__ inline std::int64_t grid_threads() {
  return static_cast<std::int64_t>(gridDim.x) * block_threads;
}

/// Combines the values of each `Team` neighbouring threads, in a fixed order, and gives all of them
/// the result. A team is a power of two within a warp, or the block, which may also have
/// `largest_block` threads. Every thread must call this.
template <int Team, class T, class Combine>
__device__ T reduce(T value, Combine combine) {
  static_assert(Team <= warp_threads || Team == block_threads || Team == largest_block);
  for (int distance = (Team < warp_threads ? Team : warp_threads) / 2; distance > 0;
       distance /= 2) {
    value = combine(value, __shfl_xor_sync(0xffffffffU, value, distance));
  }
  if constexpr (Team > warp_threads) {
    __shared__ T of_warp[Team / warp_threads];
    if (thread_in_block() % warp_threads == 0) of_warp[thread_in_block() / warp_threads] = value;
    __syncthreads();
    if constexpr (Team == largest_block) {
      value = reduce<warp_threads>(of_warp[thread_in_block() % warp_threads], combine);
    } else {
      value = of_warp[0];
      for (int warp = 1; warp < block_warps; ++warp) value = combine(value, of_warp[warp]);
    }
    __syncthreads();  // the next call writes to the same array
  }
  return value;
}

template <int Team, class T>
__device__ T team_sum(T value) {
  return reduce<Team>(value, [](T left, T right) { return left + right; });
}

/// NaN is passed over.
template <int Team>
__device__ float team_max(float value) {
  return reduce<Team>(value, [](float left, float right) { return fmaxf(left, right); });
}

}  // namespace millrace::cuda
