#pragma once

#include <array>
#include <cstdint>

#include <millrace/models/image_layers.hpp>
#include <millrace/models/tape.hpp>

namespace millrace {

struct ResNetOptions {
  /// 18, 34, 50, 101 or 152.
  int depth = 18;
  std::int64_t classes = 1000;
  /// A 3x3 first convolution of stride 1, for images as small as CIFAR's.
  bool small_stem = false;
  /// The channels of the first stage; each later one doubles them.
  std::int64_t width = 64;
  /// Before the head.
  float dropout = 0;
  ImageInput input;
  /// Whether a max-pool follows the stem. Most CIFAR ResNets in PyTorch have none.
  bool stem_pool = true;
};

/// The blocks in each stage. Throws `InputError` for another depth.
std::array<int, 4> resnet_stages(int depth);

/// torchvision's ResNet, with its names and its initialisation. It takes RGB images of any size,
/// [samples, height, width, 3]: as bytes, or as real values that are normalised already.
Model resnet(const ResNetOptions& options);

}  // namespace millrace
