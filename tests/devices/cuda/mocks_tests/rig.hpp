#pragma once

// Short ways to use the vendors' calls. Nothing is freed: each test body is a process of its own.

#include <cstdio>
#include <cstdlib>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <cuda_runtime_api.h>

#include "child.hpp"
#include "mocks/control.hpp"

namespace millrace::testing {

/// An assertion for a forked body, where Catch2's own would go unheard.
inline void expect(bool holds, int line = __builtin_LINE()) {
  if (!holds) std::fprintf(stderr, "the expectation on line %d failed\n", line);
}

/// Makes the device current too.
inline cudaStream_t new_stream(int device = 0) {
  cudaStream_t stream = nullptr;
  cudaSetDevice(device);
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  return stream;
}

inline cudaEvent_t new_event(unsigned flags = cudaEventDisableTiming) {
  cudaEvent_t event = nullptr;
  cudaEventCreateWithFlags(&event, flags);
  return event;
}

inline cudaEvent_t record(cudaStream_t stream, unsigned flags = cudaEventDisableTiming) {
  cudaEvent_t event = new_event(flags);
  cudaEventRecord(event, stream);
  return event;
}

template <class T = float>
T* on_device(std::size_t count) {
  void* memory = nullptr;
  cudaMalloc(&memory, count * sizeof(T));
  return static_cast<T*>(memory);
}

template <class T = float>
T* pinned(std::size_t count) {
  void* memory = nullptr;
  cudaMallocHost(&memory, count * sizeof(T));
  return static_cast<T*>(memory);
}

template <class T>
cudaError_t copy(cudaStream_t stream, const T* from, T* to, std::size_t count) {
  return cudaMemcpyAsync(to, from, count * sizeof(T), cudaMemcpyDefault, stream);
}

inline cudaError_t zero(cudaStream_t stream, float* values, std::size_t count) {
  return cudaMemsetAsync(values, 0, count * sizeof(float), stream);
}

template <class T = float>
T* upload(cudaStream_t stream, const std::vector<T>& values) {
  T* staged = pinned<T>(values.size());
  std::copy(values.begin(), values.end(), staged);
  T* memory = on_device<T>(values.size());
  copy(stream, staged, memory, values.size());
  cudaStreamSynchronize(stream);
  return memory;
}

template <class T>
std::vector<T> download(cudaStream_t stream, const T* memory, std::size_t count) {
  T* staged = pinned<T>(count);
  copy(stream, memory, staged, count);
  cudaStreamSynchronize(stream);
  return {staged, staged + count};
}

using Floats = std::vector<float>;

inline void skip_unless_traced() {
  if (!MILLRACE_KERNELS_ARE_TRACED) SKIP("the real TSan has the hooks that trace kernels");
}

}  // namespace millrace::testing
