#pragma once

#include <cstddef>

#include <millrace/devices/cuda/kernels/sequence_kernels.hpp>
#include <millrace/devices/cuda/matmul.hpp>

namespace millrace::cuda {

/// Attention as batched matmuls around a softmax kernel, for f32 and whatever cuDNN turns down.
/// It goes through the heads in groups whose scores fit a budget, one head at the least.
class PlainAttention {
 public:
  PlainAttention(const LaunchContext& context, CublasLt& cublas, const ops::Attention& op,
                 std::size_t budget_bytes);

  /// Enough for either pass.
  std::size_t workspace_bytes() const;

  void forward(std::byte* workspace) const;
  void backward(const TensorView& output_gradient, const TensorView& projection_gradient,
                std::byte* workspace) const;

 private:
  /// A matrix for each head of a group.
  struct Batch {
    TensorView first;
    Matmul::Strides strides;
    bool is_transposed = false;

    Batch transposed() const { return {first, strides, true}; }
  };

  /// Calls `body` with each group's `AttentionSoftmaxGradient`.
  template <class Body>
  void for_each_group(std::byte* workspace, Body body) const;
  /// The group's [length, head_size] matrices in a tensor like the output, or in a `part` of one
  /// like the projections.
  Batch heads_of(const AttentionSoftmax& group, const TensorView& tensor, int part = 0) const;
  Batch squares_of(const TensorView& scores) const;
  void multiply(const AttentionSoftmax& group, const Batch& left, const Batch& right,
                const Batch& output, bool accumulate = false) const;
  std::size_t bytes_per_head() const;

  LaunchContext context_;
  CublasLt& cublas_;
  ops::Attention op_;
  std::int64_t samples_, length_, heads_, key_heads_, head_size_;
  std::int64_t pitch_;
  /// A batched matmul has one stride, so a group is either one head of many samples, or one head
  /// for each of many key heads of one sample.
  bool spans_samples_;
  std::int64_t group_size_;
};

}  // namespace millrace::cuda
