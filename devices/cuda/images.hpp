#pragma once

#include <optional>

#include <millrace/devices/cuda/cudnn/library.hpp>
#include <millrace/devices/cuda/kernels/image_kernels.hpp>

namespace millrace::cuda {

/// One stream's convolutions, batch norms and pools. They run on cuDNN, and the last two on our own
/// kernels where it has no engine. The device must be current.
class ImageLayers {
 public:
  ImageLayers(Gpu& gpu, const LaunchContext& context);

  void enqueue(const ops::Convolution& op);
  void enqueue(const ops::ConvolutionInputGradient& op);
  void enqueue(const ops::ConvolutionParameterGradient& op);
  void enqueue(const ops::BatchNorm& op);
  void enqueue(const ops::BatchNormGradient& op);
  void enqueue(const ops::MaxPool& op);
  void enqueue(const ops::MaxPoolGradient& op);
  void enqueue(const ops::AveragePool& op);
  void enqueue(const ops::AveragePoolGradient& op);

 private:
  /// Null if our own kernels are to run.
  const cudnn::Plan* norm_plan(const std::optional<cudnn::Problem>& problem,
                               std::size_t staging_bytes, const cudnn::Library::Trial& trial);
  /// `input` and `output` are the forward pass's, or their gradients. False if cuDNN did not.
  bool try_pool(const std::optional<cudnn::Problem>& problem, const TensorView& input,
                const TensorView& output, const TensorView& winners = {});
  /// `tensor` if it has this shape already, else a copy at `staging` with more channels.
  const void* padded(const TensorView& tensor, const Shape& shape, std::byte* staging) const;

  Gpu& gpu_;
  LaunchContext context_;
  bool prefers_own_kernels_;
  cudnn::Library library_;
};

}  // namespace millrace::cuda
