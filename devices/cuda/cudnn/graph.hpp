#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <vector>

#include <millrace/devices/cuda/cudnn/descriptor.hpp>
#include <millrace/devices/cuda/cudnn/problem.hpp>

namespace millrace::cuda::cudnn {

/// The ids of a graph's tensors. In a backward pass, a role stands for its tensor's gradient
/// unless the graph has both.
enum class Role : std::uint8_t {
  input = 1,
  weight,
  output,
  query,
  key,
  value,
  log_sums,
  seed,
  offset,
  attended_gradient,
  query_gradient,
  key_gradient,
  value_gradient,
  row_sums,
  query_sums,
  // Floats on the host.
  score_scale,
  hidden_score,
  kept_share,
  dropout_scale,
  // Never in memory, like all later ids.
  intermediate,
};

/// A problem as cuDNN's operation graph.
class Graph {
 public:
  /// `library` is null when planning for a GPU that is only described.
  Graph(const Problem& problem, cudnnHandle_t library);

  cudnnBackendDescriptor_t get() const { return parts_.back().get(); }

 private:
  using Part = cudnnBackendDescriptor_t;
  using Axes = std::array<std::int64_t, 4>;
  class Attention;

  void add_convolution(const Problem& problem);
  void add_attention(const Problem& problem);
  /// A selection has a `condition`, and an index an `axis`.
  Part add_pointwise(cudnnPointwiseMode_t mode, Part left, Part right, Part result,
                     Part condition = nullptr, std::int64_t axis = -1);
  void add_operation(Descriptor& operation);

  /// `shape` is channels-last.
  Part tensor(Role role, const Shape& shape, cudnnDataType_t type);
  Part tensor(Role role, const Axes& extents, const Axes& strides, cudnnDataType_t type);
  Descriptor& start(cudnnBackendDescriptorType_t type);

  std::deque<Descriptor> parts_;
  std::vector<Part> operations_;
};

}  // namespace millrace::cuda::cudnn
