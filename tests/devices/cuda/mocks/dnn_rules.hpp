#pragma once

#include <span>

#include "mocks/dnn_descriptor.hpp"

namespace millrace::mocks::dnn {

enum class Need : std::uint8_t { required, optional, read_only };

/// What cuDNN's documentation says of one attribute.
struct Rule {
  cudnnBackendDescriptorType_t owner;
  Name name;
  const char* text;
  cudnnBackendAttributeType_t type;
  Need need;
  bool many;
  /// For a descriptor, its kind; `any_operation` in a graph.
  int kind;
};

constexpr int any_operation = -1;

std::span<const Rule> rules();

/// A breach unless the attribute is known, belongs to `owner` and takes `type`.
const Rule& rule_for(const Call& call, const Descriptor& owner, Name name,
                     cudnnBackendAttributeType_t type);

std::size_t bytes_of(cudnnBackendAttributeType_t type);

}  // namespace millrace::mocks::dnn
