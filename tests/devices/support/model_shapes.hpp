#pragma once

// The shapes that the apps' recipes give to one GPU.

#include <cstdint>
#include <vector>

#include <millrace/devices/image_ops.hpp>

namespace millrace::testing {

/// GPT-2 `small`.
namespace gpt2_small {
constexpr std::int64_t samples = 8;
constexpr std::int64_t length = 1024;
constexpr std::int64_t rows = samples * length;
constexpr std::int64_t width = 768;
constexpr std::int64_t heads = 12;
constexpr std::int64_t vocabulary = 50'257;
constexpr std::int64_t padded_vocabulary = 50'304;
}  // namespace gpt2_small

namespace vit_base {
constexpr std::int64_t length = 197;
constexpr std::int64_t rows = 64 * length;
constexpr std::int64_t width = 768;
constexpr std::int64_t heads = 12;
}  // namespace vit_base

/// SmolLM2-135M.
namespace smollm2 {
constexpr std::int64_t samples = 8;
constexpr std::int64_t length = 1024;
constexpr std::int64_t rows = samples * length;
constexpr std::int64_t width = 576;
constexpr std::int64_t hidden = 1536;
constexpr std::int64_t heads = 9;
constexpr std::int64_t key_heads = 3;
}  // namespace smollm2

/// A `RepeatedBatch` of a model has so many distinct images, or rows of a matrix.
constexpr std::int64_t distinct_images = 3;
constexpr std::int64_t distinct_rows = 13;

struct ConvolutionShape {
  Shape input;
  std::int64_t out;
  ops::Window window;

  bool operator==(const ConvolutionShape&) const = default;
};

struct NormShape {
  Shape input;
  bool relu;
  bool has_residual;

  bool operator==(const NormShape&) const = default;
};

struct PoolShape {
  Shape input;
  ops::Window window;

  bool operator==(const PoolShape&) const = default;
};

/// Each distinct layer once.
struct ResNetShapes {
  std::vector<Shape> images;
  std::vector<ConvolutionShape> convolutions;
  std::vector<NormShape> norms;
  std::vector<PoolShape> max_pools, average_pools;
};

/// ResNet-18 on 128 CIFAR images, and ResNet-18 and -50 on 256 ImageNet images of 176 pixels.
const ResNetShapes& resnet_shapes();

}  // namespace millrace::testing
