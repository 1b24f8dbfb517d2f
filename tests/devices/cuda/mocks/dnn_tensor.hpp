#pragma once

#include <utility>

#include <library_types.h>

#include "mocks/dnn_descriptor.hpp"

namespace millrace::mocks::dnn {

/// A tensor's elements with its last dimension innermost, whatever its strides are.
using Values = std::vector<float>;

struct Tensor {
  /// A breach unless the descriptor makes sense.
  static Tensor from(const Call& call, const Descriptor& descriptor);

  std::int64_t elements() const;
  std::int64_t bits() const;
  bool is_real() const;
  /// Whether two elements can share an address.
  bool overlaps_itself() const;
  /// The offset and size, in bytes, of each span that holds elements.
  std::vector<std::pair<std::size_t, std::size_t>> spans() const;

  /// An int64, which only seeds random numbers, comes as four pieces of 16 bits.
  Values read(const std::byte* data) const;
  void write(const Values& values, std::byte* data) const;

  bool operator==(const Tensor&) const = default;

  std::int64_t id;
  cudnnDataType_t type;
  std::int64_t alignment;
  Integers sizes, strides;
  bool is_virtual, by_value;
};

/// Each element's offset, in the order of `Values`.
Integers offsets(const Integers& sizes, const Integers& strides);

/// The strides that spread the `Values` of `input` over `output`. A breach if there are none.
Integers broadcast(const Call& call, const Tensor& input, const Tensor& output);

/// To the nearest values that `type` holds.
void round_to(cudnnDataType_t type, Values& values);

}  // namespace millrace::mocks::dnn
