#pragma once

// Loads and stores of up to 16 bytes. Memory holds any element type; arithmetic is on floats.

#include <cstdint>
#include <cstring>
#include <type_traits>

#include <millrace/base/error.hpp>
#include <millrace/devices/cuda/kernels/grid.cuh>

namespace millrace::cuda {

/// Calls `function` with a value of the C++ type that stands for `type`.
template <class Function>
void with_real_type(DType type, Function function) {
  switch (type) {
    case DType::f32:
      return function(float{});
    case DType::bf16:
      return function(__nv_bfloat16{});
    case DType::f16:
      return function(__half{});
    default:
      throw Error(to_string(type) + " is not a real type");
  }
}

template <class T>
__device__ float widen(T value) {
  if constexpr (std::is_same_v<T, __half>) {
    return __half2float(value);
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    return __bfloat162float(value);
  } else {
    return static_cast<float>(value);
  }
}

template <class T>
__device__ T narrow(float value) {
  if constexpr (std::is_same_v<T, __half>) {
    return __float2half_rn(value);
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    return __float2bfloat16_rn(value);
  } else {
    return static_cast<T>(value);
  }
}

/// How many elements make 16 bytes.
template <class T>
constexpr int pack_width = 16 / sizeof(T);

template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T elements[N];
};

template <int N>
struct Floats {
  __device__ float& operator[](int index) { return elements[index]; }
  __device__ float operator[](int index) const { return elements[index]; }

  float elements[N];
};

template <int N, class T>
__host__ __device__ bool starts_pack(const T* address) {
  return reinterpret_cast<std::uintptr_t>(address) % alignof(Pack<T, N>) == 0;
}

/// One access to pack number `index`. `from` must start a pack.
template <int N, class T>
__device__ Floats<N> load(const T* from, std::int64_t index = 0) {
  const Pack<T, N> pack = reinterpret_cast<const Pack<T, N>*>(from)[index];
  Floats<N> values;
  for (int k = 0; k < N; ++k) values[k] = widen(pack.elements[k]);
  return values;
}

/// A loop must step `index`. If it steps `to`, nvcc loses the alignment and splits the store.
template <int N, class T>
__device__ void store(T* to, const Floats<N>& values, std::int64_t index = 0) {
  Pack<T, N> pack;
  for (int k = 0; k < N; ++k) pack.elements[k] = narrow<T>(values[k]);
  reinterpret_cast<Pack<T, N>*>(to)[index] = pack;
}

/// Takes any address, and gives 0 past `available` elements. A reduction that reads through this
/// adds in the same order wherever its input lies.
template <int N, class T>
__device__ Floats<N> load_up_to(const T* from, std::int64_t available) {
  if (available >= N && starts_pack<N>(from)) return load<N>(from);
  Floats<N> values;
  for (int k = 0; k < N; ++k) values[k] = k < available ? widen(from[k]) : 0.0F;
  return values;
}

template <int N, class T>
__device__ void store_up_to(T* to, std::int64_t available, const Floats<N>& values) {
  if (available >= N && starts_pack<N>(to)) return store(to, values);
  for (int k = 0; k < N; ++k) {
    if (k < available) to[k] = narrow<T>(values[k]);
  }
}

/// A pack that stays in four registers from one use to the next.
template <class T>
struct HeldPack {
  using Words = Pack<std::uint32_t, 4>;

  /// Pack number `index`. `from` must start a pack.
  __device__ static HeldPack at(const T* from, std::int64_t index) {
    return {reinterpret_cast<const Words*>(from)[index]};
  }

  __device__ Floats<pack_width<T>> values() {
    // Hides the words, or the compiler would keep their floats too, in twice the registers.
    for (std::uint32_t& word : words.elements) asm volatile("" : "+r"(word));
    Pack<T, pack_width<T>> pack;
    memcpy(static_cast<void*>(&pack), &words, sizeof pack);
    return load<pack_width<T>>(pack.elements);
  }

  Words words;
};

/// N neighbouring elements, at the same place in each array of an elementwise op.
template <int N>
struct Place {
  __device__ std::int64_t first() const { return head + (pack * N); }

  template <class T>
  __device__ Floats<N> read(const T* array) const {
    return load<N>(array + head, pack);
  }
  template <class T>
  __device__ void write(T* array, const Floats<N>& values) const {
    store(array + head, values, pack);
  }

  std::int64_t head;
  std::int64_t pack;
};

/// The elements of an elementwise op: `head` single ones, whole packs, then single ones again.
template <int N>
struct Elements {
  /// Arrays that never start a pack at the same index go singly throughout. Null ones do not count.
  template <class... T>
  static Elements of(std::int64_t count, const T*... arrays) {
    for (std::int64_t head = 0; head < N && head < count; ++head) {
      if (((arrays == nullptr || starts_pack<N>(arrays + head)) && ...)) {
        return {count, head, (count - head) / N};
      }
    }
    return {count, 0, 0};
  }

  unsigned blocks(const LaunchContext& context) const {
    return blocks_for(context, divide_up(std::max(packs, count - (packs * N)), block_threads));
  }

  /// Calls `body` with each `Place<N>` and `Place<1>` of this thread's share.
  template <class Body>
  __device__ void for_each(Body body) const {
    for (std::int64_t pack = thread_in_grid(); pack < packs; pack += grid_threads()) {
      body(Place<N>{head, pack});
    }
    const std::int64_t packed = packs * N;
    for (std::int64_t single = thread_in_grid(); single < count - packed;
         single += grid_threads()) {
      body(Place<1>{0, single < head ? single : single + packed});
    }
  }

  std::int64_t count;
  std::int64_t head;
  std::int64_t packs;
};

}  // namespace millrace::cuda
