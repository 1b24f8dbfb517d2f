#pragma once

// Short ways to describe, plan and run cuDNN's graphs.

#include <algorithm>
#include <cmath>
#include <cstdint>

#include <cudnn_graph.h>

#include "mocks_tests/rig.hpp"

namespace millrace::testing {

using Integers = std::vector<std::int64_t>;
using Descriptor = cudnnBackendDescriptor_t;
using Descriptors = std::vector<Descriptor>;
using Name = cudnnBackendAttributeName_t;

/// A descriptor that is not finalized yet.
struct Draft {
  explicit Draft(cudnnBackendDescriptorType_t kind) { cudnnBackendCreateDescriptor(kind, &handle); }

  Draft& set(Name name, cudnnBackendAttributeType_t type, std::int64_t count, const void* values) {
    cudnnBackendSetAttribute(handle, name, type, count, values);
    return *this;
  }
  template <class T>
  Draft& set(Name name, cudnnBackendAttributeType_t type, T value) {
    return set(name, type, 1, &value);
  }
  Draft& set(Name name, const Integers& values) {
    return set(name, CUDNN_TYPE_INT64, values.size(), values.data());
  }
  /// Null leaves it unset.
  Draft& link(Name name, Descriptor child) {
    return child == nullptr ? *this : set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, child);
  }

  Descriptor done() const {
    expect(cudnnBackendFinalize(handle) == CUDNN_STATUS_SUCCESS);
    return handle;
  }

  Descriptor handle = nullptr;
};

struct Tensor {
  Draft draft() const {
    const Integers channels_last{sizes[1] * sizes[2] * sizes[3], 1, sizes[1] * sizes[3], sizes[1]};
    return Draft(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, {id})
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type)
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, sizes)
        .set(CUDNN_ATTR_TENSOR_STRIDES, strides.empty() ? channels_last : strides)
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {alignment})
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, is_virtual)
        .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, by_value);
  }
  Descriptor done() const { return draft().done(); }

  std::int64_t id;
  Integers sizes;
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  Integers strides;
  std::int64_t alignment = 16;
  bool is_virtual = false, by_value = false;
};

inline std::int64_t integer(Descriptor descriptor, Name name) {
  std::int64_t value = -1;
  cudnnBackendGetAttribute(descriptor, name, CUDNN_TYPE_INT64, 1, nullptr, &value);
  return value;
}

/// A bit for each numerical note of a configuration's engine, or for each note of another kind.
inline unsigned notes_of(Descriptor configuration, Name kind = CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                         cudnnBackendAttributeType_t type = CUDNN_TYPE_NUMERICAL_NOTE) {
  Draft engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendGetAttribute(configuration, CUDNN_ATTR_ENGINECFG_ENGINE,
                           CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, nullptr, &engine.handle);
  int notes[32];
  std::int64_t count = 0;
  cudnnBackendGetAttribute(engine.handle, kind, type, std::size(notes), &count, notes);
  unsigned bits = 0;
  while (count-- > 0) bits |= 1U << notes[count];
  return bits;
}

constexpr unsigned tensor_core = 1U << CUDNN_NUMERICAL_NOTE_TENSOR_CORE;

struct Library {
  Library() {
    cudnnCreate(&handle);
    cudnnSetStream(handle, stream);
  }

  static Descriptors configurations(const Descriptors& operations,
                                    cudnnBackendHeurMode_t mode = CUDNN_HEUR_MODE_A) {
    Descriptor graph = Draft(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
                           .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                                operations.size(), operations.data())
                           .done();
    Descriptor heuristics = Draft(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                                .link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
                                .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
                                .done();
    Descriptors found;
    const auto ask = [&] {
      std::int64_t count = 0;
      cudnnBackendGetAttribute(heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                               CUDNN_TYPE_BACKEND_DESCRIPTOR, found.size(), &count, found.data());
      found.resize(count);
    };
    ask();
    for (Descriptor& each : found) each = Draft(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).handle;
    ask();
    cudnnBackendDestroyDescriptor(heuristics);
    cudnnBackendDestroyDescriptor(graph);
    return found;
  }

  /// Null if it does not finalize.
  static Descriptor plan_for(Descriptor configuration) {
    Draft plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    plan.link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
    return cudnnBackendFinalize(plan.handle) == CUDNN_STATUS_SUCCESS ? plan.handle : nullptr;
  }

  /// Takes the last engine with exactly these notes, and gives it a workspace.
  void choose(const Descriptors& operations, unsigned notes = 0) {
    Descriptor chosen = nullptr;
    for (Descriptor each : configurations(operations)) {
      if (notes_of(each) == notes) chosen = each;
    }
    plan = plan_for(chosen);
    workspace_bytes = integer(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE);
    workspace = on_device<char>(workspace_bytes);
  }

  cudnnStatus_t execute(const Integers& ids, const std::vector<void*>& pointers) const {
    Descriptor pack = Draft(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
                          .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
                          .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR,
                               pointers.size(), pointers.data())
                          .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)
                          .done();
    const cudnnStatus_t status = cudnnBackendExecute(handle, plan, pack);
    cudnnBackendDestroyDescriptor(pack);
    return status;
  }

  float* floats(const Floats& values) const { return upload(stream, values); }

  /// Whether device memory holds `expected`, up to rounding.
  bool holds(const float* memory, const Floats& expected) const {
    return std::ranges::equal(download(stream, memory, expected.size()), expected,
                              [](float a, float b) { return std::abs(a - b) <= 1e-5F; });
  }

  cudaStream_t stream = new_stream();
  cudnnHandle_t handle = nullptr;
  Descriptor plan = nullptr;
  std::int64_t workspace_bytes = 0;
  char* workspace = nullptr;
};

}  // namespace millrace::testing
