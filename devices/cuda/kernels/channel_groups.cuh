#pragma once

// Kernels on images give each thread a group of 8 neighbouring channels, and take one of the two
// kinds of access below as a parameter.

#include <millrace/devices/cuda/kernels/image_kernels.hpp>
#include <millrace/devices/cuda/kernels/packs.cuh>

namespace millrace::cuda {

constexpr int group_channels = 8;
using Group = Floats<group_channels>;

/// Where a group lies in a tensor.
struct GroupPlace {
  std::int64_t first;      // element
  std::int64_t available;  // channels from there to the pixel's end
};

/// `fetch` gives this or a `HeldPack`, so that a thread can start several loads before it uses one.
struct HeldGroup {
  __device__ Group values() const { return group; }

  Group group;
};

/// For a multiple of 8 channels.
template <class T>
struct WholeGroups {
  static constexpr bool is_narrow = sizeof(T) == 2;

  __device__ auto fetch(const void* images, GroupPlace at) const {
    if constexpr (is_narrow) {
      return HeldPack<T>::at(static_cast<const T*>(images), index_of(at));
    } else {
      return HeldGroup{read(images, at)};
    }
  }
  __device__ Group read(const void* images, GroupPlace at) const {
    return load<group_channels>(static_cast<const T*>(images), index_of(at));
  }
  __device__ void write(void* images, GroupPlace at, const Group& values) const {
    store(static_cast<T*>(images), values, index_of(at));
  }
  __device__ static std::int64_t index_of(GroupPlace at) { return at.first >> 3; }
};

/// For any other number, which is rare enough for one kernel to serve every type. Channels past
/// the last read as 0.
struct RaggedGroups {
  static constexpr bool is_narrow = false;

  __device__ HeldGroup fetch(const void* images, GroupPlace at) const { return {read(images, at)}; }
  __device__ Group read(const void* images, GroupPlace at) const {
    Group values{};
    with_elements(images, [&](const auto* elements) {
      for (int k = 0; k < group_channels; ++k) {
        if (k < at.available) values[k] = widen(elements[at.first + k]);
      }
    });
    return values;
  }
  __device__ void write(void* images, GroupPlace at, const Group& values) const {
    with_elements(images, [&]<class T>(const T*) {
      for (int k = 0; k < group_channels; ++k) {
        if (k < at.available) static_cast<T*>(images)[at.first + k] = narrow<T>(values[k]);
      }
    });
  }

  template <class Function>
  __device__ void with_elements(const void* images, Function function) const {
    if (type == DType::f32) return function(static_cast<const float*>(images));
    if (type == DType::f16) return function(static_cast<const __half*>(images));
    function(static_cast<const __nv_bfloat16*>(images));
  }

  DType type;
};

/// Calls `function` with the access that suits these images.
template <class Function>
void with_groups(const TensorView& images, Function function) {
  if (images.shape[-1] % group_channels != 0) return function(RaggedGroups{images.type});
  with_real_type(images.type, [&]<class T>(T) { function(WholeGroups<T>{}); });
}

}  // namespace millrace::cuda
