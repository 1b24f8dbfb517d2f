#pragma once

#include <millrace/devices/cuda/cudnn/library.hpp>
#include <millrace/devices/cuda/kernels/image_kernels.hpp>
#include <millrace/devices/cuda/matmul.hpp>

namespace millrace::cuda {

/// One stream's convolutions. The device must be current.
class Convolutions {
 public:
  Convolutions(Gpu& gpu, const LaunchContext& context, CublasLt& cublas)
      : gpu_(gpu), context_(context), cublas_(cublas), library_(gpu, context.stream) {}

  void enqueue(const ops::Convolution& op);
  void enqueue(const ops::ConvolutionInputGradient& op);
  void enqueue(const ops::ConvolutionParameterGradient& op);

 private:
  /// On cuDNN. The tensors are the forward pass's, or their gradients, and the problem's pass says
  /// which is the result.
  void convolve(const cudnn::Problem& problem, const ops::Convolution& tensors, bool accumulate);

  Gpu& gpu_;
  LaunchContext context_;
  CublasLt& cublas_;
  cudnn::Library library_;
};

}  // namespace millrace::cuda
