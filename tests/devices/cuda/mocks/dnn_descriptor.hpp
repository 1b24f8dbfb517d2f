#pragma once

// cuDNN's backend descriptors: lists of typed attributes, frozen when they are finalized.

#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <string>
#include <vector>

// The mock has to know what a caller may no longer use.
#undef CUDNN_WARN_DEPRECATED
#include <cudnn_graph.h>

#include "mocks/machine.hpp"

namespace millrace::mocks::dnn {

using Name = cudnnBackendAttributeName_t;
using Integers = std::vector<std::int64_t>;

struct Descriptor;
struct Graph;
struct Engine;

struct Attribute {
  cudnnBackendAttributeType_t type;
  std::vector<std::byte> bytes;
  /// Copies, as in cuDNN: the originals may be destroyed.
  std::vector<std::shared_ptr<const Descriptor>> descriptors;
};

struct Descriptor {
  bool has(Name name) const { return attributes.contains(name); }

  template <class T>
  std::vector<T> list(Name name) const {
    const auto& bytes = attributes.at(name).bytes;
    std::vector<T> values(bytes.size() / sizeof(T));
    std::memcpy(values.data(), bytes.data(), bytes.size());
    return values;
  }

  template <class T>
  T value(Name name, T otherwise = {}) const {
    if (has(name)) std::memcpy(&otherwise, attributes.at(name).bytes.data(), sizeof(T));
    return otherwise;
  }

  /// A factor that was given as a float or a double.
  float factor(Name name, float otherwise) const;

  const Descriptor& child(Name name) const { return *attributes.at(name).descriptors.front(); }

  template <class T>
  void put(Name name, cudnnBackendAttributeType_t type, const std::vector<T>& values) {
    const auto* bytes = reinterpret_cast<const std::byte*>(values.data());
    attributes[name] = {type, {bytes, bytes + (values.size() * sizeof(T))}};
  }

  cudnnBackendDescriptorType_t kind;
  bool finalized = false;
  std::map<Name, Attribute> attributes;
  // From the operation graph on, each descriptor hands these to those made from it.
  std::shared_ptr<const Graph> graph;
  const Engine* engine = nullptr;
  int device = -1;
};

/// A breach unless `handle` is a live descriptor.
Descriptor& find(const Call& call, cudnnBackendDescriptor_t handle);
/// The same, and it must be a finalized one of this kind.
const Descriptor& find_finalized(const Call& call, cudnnBackendDescriptor_t handle,
                                 cudnnBackendDescriptorType_t kind);

/// A breach if the documentation requires an attribute that is not set.
void require_complete(const Call& call, const Descriptor& descriptor);

}  // namespace millrace::mocks::dnn
