#pragma once

// The ops of convolutional networks. The rules at the top of ops.hpp hold here too, except that no
// output may overlap an input, and that real tensors are aligned to 16 bytes. Images are
// channels-last: [samples, height, width, channels]. A GPU's convolutions repeat bit for bit only
// with `DeviceOptions::deterministic`.

#include <array>
#include <compare>
#include <cstdint>
#include <string>

#include <millrace/devices/ops.hpp>

namespace millrace::ops {

/// torchvision's `RandomErasing` with the value 0.
struct Erasing {
  float probability = 0;
  /// The box's share of the image, and its height over its width.
  double least_area = 0.02, most_area = 0.33;
  double least_ratio = 0.3, most_ratio = 3.3;
};

/// output = (input / 255 - mean) / deviation for each channel, but 0 in a sample's erased box. The
/// box depends on the sample's key and the image's size alone.
struct NormalizeImages {
  TensorView input;   // u8 [samples, height, width, channels], 1 to 4 channels, at any address
  TensorView output;  // real, the same shape
  std::array<float, 4> mean{0, 0, 0, 0};
  std::array<float, 4> deviation{1, 1, 1, 1};
  Erasing erasing;
  TensorView keys;  // i64 [samples]; may be none if nothing is erased
};

/// What slides over an image. The padding is on all four sides.
struct Window {
  int height = 1;
  int width = 1;
  int stride = 1;
  int padding = 0;
  // Only for convolutions.
  int dilation = 1;  // the distance between taps
  int groups = 1;    // of channels; each group of the output sees only its own of the input

  /// [samples, rows, columns, channels] of the result for such an input.
  Shape over(const Shape& input, std::int64_t channels) const;

  auto operator<=>(const Window&) const = default;
};

/// As "3x3 with stride 2 and padding 1".
std::string to_string(const Window& window);

/// A 2x2 max-pool with stride 2 as part of a convolution, where `Stream::fuses_pool`. The output
/// and its gradient are then the pool's. There is no bias, and an input's gradient does not
/// accumulate.
struct FusedPool {
  static constexpr Window window{2, 2, 2};

  TensorView winners;  // as in `MaxPool`; none for no pool
};

/// Cross-correlation with zero padding, as PyTorch's `conv2d`. With groups, a GPU may round a
/// result before it adds the bias, or the old gradient. In bf16, a CPU may round the Fourier
/// transforms of the three tensors too, which doubles the error as a share of the result's RMS.
struct Convolution {
  TensorView input;   // real [samples, height, width, in]
  TensorView weight;  // real [out, window.height, window.width, in / window.groups]
  TensorView bias;    // real [out], or none
  TensorView output;  // real [samples, rows, columns, out]
  Window window;
  FusedPool pool;
};

struct ConvolutionInputGradient {
  TensorView output_gradient, weight, input_gradient;  // real
  Window window;
  /// Adds to the old contents, which are otherwise never read.
  bool accumulate = false;
  FusedPool pool;
};

/// Unless `accumulate` is set, the gradients' old contents are never read. With a 16-bit type, a
/// GPU rounds this batch's weight gradient to that type before it widens it.
struct ConvolutionParameterGradient {
  TensorView output_gradient, input;  // real
  TensorView weight_gradient;         // f32, shaped like the weight; or none
  TensorView bias_gradient;           // f32 [out], or none
  Window window;
  bool accumulate = false;
  FusedPool pool;
};

/// Padding never wins. It is at most half the window, which holds at most 127 elements.
struct MaxPool {
  TensorView input, output;  // real
  TensorView winners;        // u8, shaped like `output`, in the device's own code; or none
  Window window;
};

/// Where a window's largest value occurs twice, just one of them gets its gradient.
struct MaxPoolGradient {
  TensorView output_gradient, winners, input_gradient;
  Window window;
};

/// Padding, at most half the window, counts as zeros.
struct AveragePool {
  TensorView input, output;  // real
  Window window;
};

struct AveragePoolGradient {
  TensorView output_gradient, input_gradient;  // real
  Window window;
};

enum class UpsampleMode : std::uint8_t { nearest, bilinear };

/// PyTorch's `interpolate` to the output's height and width, with no `align_corners` or
/// `antialias`.
struct Upsample {
  TensorView input, output;  // real, with the same samples and channels
  UpsampleMode mode = UpsampleMode::nearest;
};

struct UpsampleGradient {
  TensorView output_gradient, input_gradient;  // real
  UpsampleMode mode = UpsampleMode::nearest;
};

/// What batch norm's two forms share:
/// output = activation((input - mean) / sqrt(variance + epsilon) * scale + bias + residual).
struct Normalization {
  TensorView input;        // real [samples, height, width, channels]
  TensorView scale, bias;  // f32 [channels]
  TensorView residual;     // like `input`, or none
  TensorView output;       // like `input`
  Activation activation = Activation::none;
  float epsilon = 1e-5F;
};

/// Batch norm for evaluation.
struct FixedBatchNorm {
  Normalization norm;
  TensorView mean, variance;  // f32 [channels]
};

/// What `BatchNorm` leaves for its gradient.
struct BatchNormMemo {
  TensorView mean, inverse_deviation;  // f32 [channels]
  /// u8 [mask_bytes(input)], in the device's own code; none exactly if there is no activation.
  TensorView mask;

  static std::int64_t mask_bytes(const Shape& input) {
    return input.with(-1, (input[-1] + 7) / 8).elements();
  }
};

/// A weighted sum on its way to a running statistic; see `BlendStatistics`.
struct Observation {
  TensorView sum, weight;  // f32, one shape; or both none
};

/// Each channel's sum, then each channel's sum of squares, then the number of values in a channel.
/// Summed over replicas, they give `BatchNorm` the statistics of the whole batch.
struct ChannelMoments {
  TensorView input;    // real [samples, height, width, channels]
  TensorView moments;  // f64 [2 * channels + 1]
};

/// Batch norm for training, with the batch's mean and biased variance. With n values in a channel,
/// it adds n * mean with the weight n to `mean_seen`, and n * variance with the weight n - 1 to
/// `variance_seen`. One value in a channel is allowed: its variance is 0.
struct BatchNorm {
  Normalization norm;
  BatchNormMemo memo;
  Observation mean_seen, variance_seen;  // [channels]
  /// If given, n, the mean and the variance follow from these instead of from the input.
  TensorView shared_moments;
};

/// What the two ops below share. g is `output_gradient` where the activation let the value pass,
/// and h the normalised input. This replica's sums of g * h and of g go to the parameters'
/// gradients, whose old contents are never read unless `accumulate` is set.
struct NormalizationGradient {
  TensorView output_gradient, input;  // real, one shape
  BatchNormMemo memo;
  TensorView scale_gradient, bias_gradient;  // f32 [channels]; either may be none
  bool accumulate = false;
};

/// The first half of the gradient after shared moments: each channel's sum of g, then of g * h,
/// then the number of values in a channel.
struct BatchNormGradientSums {
  NormalizationGradient gradient;
  TensorView sums;  // f64 [2 * channels + 1]
};

struct BatchNormGradient {
  NormalizationGradient gradient;
  TensorView scale;              // f32 [channels]
  TensorView input_gradient;     // like the input
  TensorView residual_gradient;  // like the input: g; or none
  /// Given exactly if the forward op had shared moments: the sums of all replicas. The parameters'
  /// gradients are then none, since `BatchNormGradientSums` has written them.
  TensorView shared_sums;
};

/// running += momentum * (sum / weight - running), wherever the weight is above 0 and the quotient
/// is finite. It writes nothing if `state.skip` is set.
struct BlendStatistics {
  TensorView state;    // an `UpdateState`
  TensorView running;  // f32
  Observation seen;    // as many elements
  float momentum = 0.1F;
};

/// Adds to `hits` the rows whose target is among the `k` largest logits. Of equal logits the later
/// class ranks first, as in scikit-learn. A row never counts if its target is no class, or if the
/// target's logit is NaN.
struct CountTopHits {
  TensorView logits;   // real [rows, classes], at any address
  TensorView targets;  // i32 [rows]
  TensorView hits;     // f64 [1]
  int k = 5;
};

}  // namespace millrace::ops
