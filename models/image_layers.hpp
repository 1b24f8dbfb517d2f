#pragma once

// The layers of convolutional networks. Images are [samples, height, width, channels].

#include <array>
#include <cstdint>
#include <string>

#include <millrace/models/layers.hpp>

namespace millrace {

/// How a batch of bytes becomes a model's input; see `ops::NormalizeImages`.
struct ImageInput {
  std::array<float, 4> mean{0.485F, 0.456F, 0.406F, 0};
  std::array<float, 4> deviation{0.229F, 0.224F, 0.225F, 1};
  /// In training only.
  ops::Erasing erasing;
};

/// Takes a batch as it arrives. Real values count as normalised already, and only change their
/// type. A sample's erased box depends on its key alone.
Value normalize_images(Tape& tape, const Value& input, const ImageInput& options);

/// A square that slides over an image.
struct WindowOptions {
  int size = 1;
  int stride = 1;
  int padding = 0;
};

Value max_pool(Tape& tape, const Value& input, const WindowOptions& window);
/// Padding counts as zeros.
Value average_pool(Tape& tape, const Value& input, const WindowOptions& window);
/// Each channel's mean: [samples, channels].
Value global_average_pool(Tape& tape, const Value& input);

using ops::UpsampleMode;

struct UpsampleOptions {
  int scale = 2;
  UpsampleMode mode = UpsampleMode::nearest;
  /// If not 0, the result's, whatever the scale.
  std::int64_t height = 0, width = 0;
};

/// PyTorch's `interpolate`, with no `align_corners` or `antialias`.
Value upsample(Tape& tape, const Value& input, const UpsampleOptions& options = {});

struct ConvolutionOptions {
  WindowOptions window;
  bool bias = true;
  /// Of the weight; PyTorch's if empty.
  Initializer initializer;
  int dilation = 1;
  /// It divides `in` and `out`. With as many as `in`, the convolution is depthwise.
  int groups = 1;
};

/// PyTorch's `nn.Conv2d`.
class Convolution {
 public:
  /// Declares NAME.weight [out, in / groups, size, size] and NAME.bias.
  Convolution(Parameters& parameters, const std::string& name, std::int64_t in, std::int64_t out,
              const ConvolutionOptions& options = {});

  Value operator()(Tape& tape, const Value& input) const;
  /// The same, followed by a 2x2 max-pool with stride 2. Some devices do both in one op.
  Value pooled(Tape& tape, const Value& input) const;

 private:
  /// `winners` are those of an `ops::FusedPool`.
  Value convolve(Tape& tape, const Value& input, const Tensor& winners) const;

  Parameter weight_;
  Parameter bias_;
  ops::Window window_;
};

}  // namespace millrace
