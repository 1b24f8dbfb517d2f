#pragma once

// An operation graph is interpreted one operation at a time, in floats. A new kind of operation
// needs its attributes in dnn_rules.cpp, a function that makes its `Node`, and its patterns in
// dnn_engines.cpp or dnn_attention.cpp.

#include <functional>
#include <optional>

#include "mocks/dnn_tensor.hpp"

namespace millrace::mocks::dnn {

/// How an engine's notes show in its results.
struct Arithmetic {
  bool tf32 = false;
  bool half_inputs = false;
  bool narrow_partial_sums = false;
  /// A 16-bit result whose channels are no multiple of 8 is rounded before it is added to the old.
  bool tensor_cores = false;
  /// Any 16-bit result is, and so are the partial sums of a filter's gradient.
  bool calls_cublas = false;
  /// What the factors of a matrix product are rounded to.
  cudnnDataType_t factors = CUDNN_DATA_FLOAT;
  /// Decides where long sums are split; 0 for nowhere.
  std::uint64_t split = 0;
};

using Inputs = std::vector<const Values*>;

struct Node {
  /// Its word in a graph's pattern.
  std::string name;
  /// An output whose old contents count is among the inputs too.
  std::vector<Tensor> inputs, outputs;
  /// False if the operation makes sense, but no engine takes its types, layout or sizes.
  bool supported;
  std::function<std::vector<Values>(const Inputs&, const Arithmetic&)> compute;
  /// A convolution by a 1x1 window, with stride 1 and no padding.
  bool is_matmul = false;
};

/// Each is a breach unless the operation's tensors fit together.
Node convolution_node(const Call& call, const Descriptor& operation);
Node pointwise_node(const Call& call, const Descriptor& operation);
Node matmul_node(const Call& call, const Descriptor& operation);
Node reduction_node(const Call& call, const Descriptor& operation);
Node reshape_node(const Call& call, const Descriptor& operation);
Node random_node(const Call& call, const Descriptor& operation);

/// Nothing if the descriptor is not an operation.
std::optional<Node> node_from(const Call& call, const Descriptor& descriptor);

struct Graph {
  static Graph from(const Call& call, const Descriptor& descriptor);

  bool writes(std::int64_t id) const;
  /// Whether an operation adds to the tensor's old contents.
  bool adds_to(std::int64_t id) const;

  /// `data` has the bytes of each tensor that is not virtual.
  void run(const std::map<std::int64_t, std::byte*>& data, const Arithmetic& arithmetic) const;

  /// Each comes after those that it depends on.
  std::vector<Node> nodes;
  std::map<std::int64_t, Tensor> tensors;
};

}  // namespace millrace::mocks::dnn
