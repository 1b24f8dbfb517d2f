#pragma once

// What nvcc gives device code, for a host compiler.

#include <atomic>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <math.h>  // the overloads in the global namespace

#include "shim/grid.hpp"

// A host thread runs one block at a time. ASan guards only true statics, so a program that
// launches from a single thread asks for those.
#undef __shared__
#ifdef MILLRACE_SHIM_SINGLE_THREAD
#define __shared__ static
#else
#define __shared__ static thread_local
#endif
#undef __launch_bounds__
#define __launch_bounds__(...)

namespace millrace::shim {

/// `value` as lane `source` holds it.
template <class T>
T shuffle(unsigned mask, T value, int source, int line) {
  static_assert(sizeof(T) <= sizeof(std::uint64_t));
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  bits = meet_warp(mask, bits, false, line)[source];
  std::memcpy(static_cast<void*>(&value), &bits, sizeof(T));
  return value;
}

/// Returns the old value. CUDA's atomics order no other access.
template <class T, class Change>
T update_atomically(T* address, Change change) {
  const std::atomic_ref<T> cell(*address);
  T old = cell.load(std::memory_order_relaxed);
  while (!cell.compare_exchange_strong(old, change(old), std::memory_order_relaxed)) {
  }
  return old;
}

}  // namespace millrace::shim

inline void __syncthreads(int line = __builtin_LINE()) {
  millrace::shim::meet_block(false, line);
}
inline int __syncthreads_count(int vote, int line = __builtin_LINE()) {
  return millrace::shim::meet_block(vote != 0, line);
}
inline void __syncwarp(unsigned mask = ~0U, int line = __builtin_LINE()) {
  millrace::shim::meet_warp(mask, 0, true, line);
}

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = warpSize,
              int line = __builtin_LINE()) {
  const int first = millrace::shim::lane() / width * width;
  return millrace::shim::shuffle(mask, value, first + (source & (width - 1)), line);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, int delta, int width = warpSize,
                 int line = __builtin_LINE()) {
  const int own = millrace::shim::lane();
  return millrace::shim::shuffle(mask, value, own % width >= delta ? own - delta : own, line);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, int delta, int width = warpSize,
                   int line = __builtin_LINE()) {
  const int own = millrace::shim::lane();
  return millrace::shim::shuffle(mask, value, (own % width) + delta < width ? own + delta : own,
                                 line);
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits, int width = warpSize,
                  int line = __builtin_LINE()) {
  const int own = millrace::shim::lane();
  const int other = own ^ bits;
  return millrace::shim::shuffle(mask, value, other / width <= own / width ? other : own, line);
}
inline unsigned __ballot_sync(unsigned mask, int vote, int line = __builtin_LINE()) {
  const std::uint64_t* votes = millrace::shim::meet_warp(mask, vote != 0 ? 1 : 0, false, line);
  unsigned ballot = 0;
  for (unsigned lane = 0; lane < warpSize; ++lane) ballot |= votes[lane] << lane;
  return ballot;
}

template <class T>
T atomicAdd(T* address, std::type_identity_t<T> value) {
  return millrace::shim::update_atomically(address, [=](T old) { return old + value; });
}
template <class T>
T atomicMax(T* address, std::type_identity_t<T> value) {
  return millrace::shim::update_atomically(address, [=](T old) { return std::max(old, value); });
}
template <class T>
T atomicCAS(T* address, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  return millrace::shim::update_atomically(address,
                                           [=](T old) { return old == expected ? value : old; });
}

inline float rsqrtf(float value) {
  return 1 / std::sqrt(value);
}
inline void sincospif(float half_turns, float* sine, float* cosine) {
  *sine = static_cast<float>(std::sin(half_turns * M_PI));
  *cosine = static_cast<float>(std::cos(half_turns * M_PI));
}
// The C library has these from 2.41 on.
#if !__GLIBC_PREREQ(2, 41)
inline double sinpi(double value) {
  return std::sin(M_PI * value);
}
inline double cospi(double value) {
  return std::cos(M_PI * value);
}
#endif
inline unsigned __float_as_uint(float value) {
  return std::bit_cast<unsigned>(value);
}
inline float __uint_as_float(unsigned bits) {
  return std::bit_cast<float>(bits);
}
inline int __popc(unsigned bits) {
  return std::popcount(bits);
}
