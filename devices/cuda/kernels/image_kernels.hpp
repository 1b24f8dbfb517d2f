#pragma once

// Our own kernels for convolutional networks, under the rules of kernels.hpp.

#include <millrace/devices/cuda/kernels/kernels.hpp>
#include <millrace/devices/image_ops.hpp>

namespace millrace::cuda {

void run(const LaunchContext& context, const ops::NormalizeImages& op);
void run(const LaunchContext& context, const ops::CountTopHits& op);

// A winner is its row-major place in the window.
void run(const LaunchContext& context, const ops::MaxPool& op);
void run(const LaunchContext& context, const ops::MaxPoolGradient& op);
void run(const LaunchContext& context, const ops::AveragePool& op);
void run(const LaunchContext& context, const ops::AveragePoolGradient& op);

void run(const LaunchContext& context, const ops::Upsample& op);
void run(const LaunchContext& context, const ops::UpsampleGradient& op);

// A mask has a bit for each channel, lowest first, and each pixel starts a byte.
void run(const LaunchContext& context, const ops::FixedBatchNorm& op);
void run(const LaunchContext& context, const ops::ChannelMoments& op);
void run(const LaunchContext& context, const ops::BatchNorm& op);
void run(const LaunchContext& context, const ops::BatchNormGradientSums& op);
void run(const LaunchContext& context, const ops::BatchNormGradient& op);
void run(const LaunchContext& context, const ops::BlendStatistics& op);

/// Writes images, or a weight, in the folded form of `backend::GpuConvolution`.
struct Fold {
  TensorView plain, folded;  // real
  ops::Window window;        // the plain convolution's; for a weight, without its padding
};
void run(const LaunchContext& context, const Fold& op);

struct UnfoldWeight {
  TensorView folded;  // real
  TensorView plain;   // f32
  ops::Window window;
  bool accumulate = false;
};
void run(const LaunchContext& context, const UnfoldWeight& op);

/// Copies between tensors that differ at most in their last extent, cutting it or padding it with
/// zeros to the next multiple of 16 bytes.
struct CopyChannels {
  TensorView from;  // real
  TensorView to;    // of the same type, or f32
  /// Adds to the old contents.
  bool accumulate = false;
};
void run(const LaunchContext& context, const CopyChannels& op);

/// The product of all extents but the last.
inline std::int64_t pixels_of(const TensorView& images) {
  return images.elements() / images.shape[-1];
}

}  // namespace millrace::cuda
