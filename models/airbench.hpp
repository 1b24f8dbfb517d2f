#pragma once

#include <cstdint>

#include <millrace/models/image_layers.hpp>
#include <millrace/models/training.hpp>

namespace millrace {

struct AirbenchOptions {
  std::int64_t classes = 10;
  /// The channels of the first group; the other two have four times as many.
  std::int64_t width = 64;
  /// Before the head.
  float dropout = 0;
  ImageInput input;
  /// Of the first layer's filters, which are not trained; see `Whitening`.
  Initializer whitening;
};

/// The sides of the square images that it takes.
inline constexpr int least_airbench_side = 9;
inline constexpr int most_airbench_side = 96;

/// The network of Keller Jordan's airbench94: a whitening layer, and three groups of two
/// convolutions. It takes RGB images as `resnet` does.
Model airbench(const AirbenchOptions& options);

/// Freezes the whitening filters and batch norm's scales, and speeds the running statistics up.
void fix_airbench_layers(Training& training);

/// Muon for the filters, and Nesterov's SGD for the biases and the head. Their rates follow
/// `muon.lr`, and are those of a loss that is summed over the batch, or over as much of it as the
/// network's width can bear.
void use_airbench_optimizers(Training& training, Muon muon, std::int64_t batch_size);

/// The recipe's Muon.
inline constexpr Muon airbench_muon{
    .lr = 0.24, .momentum = 0.6, .iterations = 3, .scales_tall = false, .normalizes_weights = true};

}  // namespace millrace
