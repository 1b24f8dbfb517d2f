#pragma once

#include <cstdint>
#include <string_view>

#include <millrace/models/image_layers.hpp>
#include <millrace/models/tape.hpp>

namespace millrace {

/// The defaults are ViT-B/16.
struct VitOptions {
  int layers = 12;
  int heads = 12;
  std::int64_t width = 768;
  std::int64_t mlp_width = 3072;
  std::int64_t classes = 1000;
  /// The side of an image and of a patch, in pixels.
  std::int64_t image_size = 224;
  std::int64_t patch_size = 16;
  /// Of the layer norms. This is timm's and torchvision's; that of Transformers is 1e-12.
  double epsilon = 1e-6;
  /// Whether queries, keys and values have a bias.
  bool qkv_bias = true;
  /// After the embedding, and before each residual addition.
  float dropout = 0;
  /// Keeps only each block's input, and runs the block again in backward. No result changes.
  bool recompute = false;
  ImageInput input;

  /// Throws `InputError` for a value out of range, heads that do not divide the width, or patches
  /// that do not tile the image.
  void check() const;
};

/// "tiny", "small", "base" or "large". Throws `InputError` for another name.
VitOptions vit_size(std::string_view name);

/// The Vision Transformer, with timm's names ("blocks.0.attn.qkv.weight") and the initialisation of
/// Transformers. It takes RGB images [samples, image_size, image_size, 3]: as bytes, or as real
/// values that are normalised already. The patterns "*.bias", "*norm*", "cls_token" and "pos_embed"
/// pick what weight decay usually spares.
Model vit(const VitOptions& options);

/// "pos_embed" [1, 1 + grid * grid, width] for `new_grid` patches a side. The patches' rows are
/// resized bicubically, as by `interpolate_pos_encoding` in Transformers.
Tensor resize_positions(const Tensor& positions, std::int64_t new_grid);

}  // namespace millrace
