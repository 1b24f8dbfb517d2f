#pragma once

// What the back end asks of cuDNN for each op.

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>

#include <millrace/devices/device.hpp>
#include <millrace/devices/image_ops.hpp>
#include <millrace/devices/sequence_ops.hpp>

namespace millrace::cuda::cudnn {

/// What cuDNN is told of every tensor's address.
constexpr std::int64_t alignment = 16;
bool is_aligned(const TensorView& tensor);

enum class Layer : std::uint8_t { convolution, attention };
enum class Pass : std::uint8_t { forward, input_gradient, weight_gradient };

/// All that a plan depends on, besides the device and its options.
struct Problem {
  Layer layer = Layer::convolution;
  Pass pass = Pass::forward;
  DType type = DType::f32;
  std::array<std::int64_t, 4> extents{};  // of the layer's input
  std::int64_t out_channels = 0;
  ops::Window window;
  /// A convolution adds to its result. Attention's blocks add to the queries' gradient, in any
  /// order.
  bool adds = false;
  float dropout = 0;
  std::int64_t key_heads = 0;
  bool causal = false;

  Shape input() const { return Shape(extents); }
  Shape output() const { return window.over(input(), out_channels); }
  Shape weight() const {
    return {out_channels, window.height, window.width, extents[3] / window.groups};
  }

  auto operator<=>(const Problem&) const = default;
};

std::string to_string(const Problem& problem);
/// Differs between any two problems.
std::string key_of(const Problem& problem);

// These are in the form of `backend::GpuConvolution`. cuDNN would pad channels itself, but then
// rounds a result before it adds to the old one.
Problem problem_of(const ops::Convolution& op, const DeviceOptions& options);
Problem problem_of(const ops::ConvolutionInputGradient& op, const DeviceOptions& options);
Problem problem_of(const ops::ConvolutionParameterGradient& op, const DeviceOptions& options);

/// None where cuDNN is known to have no engine. Its extents are the samples, heads, length and head
/// size.
std::optional<Problem> problem_of(const ops::Attention& op, Pass pass,
                                  const DeviceOptions& options);

}  // namespace millrace::cuda::cudnn
