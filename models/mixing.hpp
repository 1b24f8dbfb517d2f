#pragma once

namespace millrace {

/// torchvision's `MixUp` and `CutMix`, in training only, for batches of one input and one class.
/// Each step takes one of the two, with equal odds if both are on, and draws one weight from
/// Beta(alpha, alpha). Samples 2i and 2i + 1 of its batch are then mixed with each other, and each
/// one's loss is the weighted mean of its losses for the two classes.
///
/// Real inputs are mixed as they arrive. Bytes are mixed where the model makes real values of them,
/// with `normalize_images`, `normalize` or `cast`. It needs `SamplerOptions::keeps_pairs`.
struct Mixing {
  /// The alphas; 0 for off. CutMix takes samples of [height, width] or [height, width, channels].
  double mixup = 0, cutmix = 0;

  explicit operator bool() const { return mixup != 0 || cutmix != 0; }
};

}  // namespace millrace
