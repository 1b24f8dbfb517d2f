#pragma once

// A thin layer over cuDNN's backend API, in which everything is a descriptor with attributes.

#include <cstdint>
#include <initializer_list>
#include <string>

#include <cudnn_graph.h>

#include <millrace/base/error.hpp>
#include <millrace/devices/cuda/handle.hpp>

namespace millrace::cuda::cudnn {

/// As "9.19.0".
std::string version();

/// A call to cuDNN has failed. Unless CUDA's error is sticky, the device is as it was.
class Refusal : public Error {
 public:
  using Error::Error;
};

/// Throws a `Refusal` or `OutOfMemory` that says `what` was being done, unless `status` is success.
void check(cudnnStatus_t status, const char* what = "describing a graph");

class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;
  using Type = cudnnBackendAttributeType_t;

  Descriptor() = default;
  /// Only a plan belongs to a device, since it holds kernels.
  explicit Descriptor(cudnnBackendDescriptorType_t type, int ordinal = no_device);

  cudnnBackendDescriptor_t get() const { return handle_.get(); }

  Descriptor& set(Name name, Type type, std::size_t count, const void* values);
  template <class T>
  Descriptor& set(Name name, Type type, const T& value) {
    return set(name, type, 1, static_cast<const void*>(&value));
  }
  Descriptor& set(Name name, std::initializer_list<std::int64_t> values);
  /// A null `other` is left out. Any other must outlive this descriptor.
  Descriptor& link(Name name, cudnnBackendDescriptor_t other);

  void finalize();
  /// False if cuDNN turns it down for any reason but a lack of memory.
  bool try_finalize();

  /// Reads up to `room` values, and returns how many there are.
  std::size_t read(Name name, Type type, std::size_t room, void* values) const;

 private:
  Handle<cudnnBackendDescriptor_t, cudnnBackendDestroyDescriptor> handle_;
};

}  // namespace millrace::cuda::cudnn
