#include <algorithm>

#include <fmt/format.h>

#include <millrace/devices/backend/gpu_convolution.hpp>
#include <millrace/devices/cuda/cudnn/problem.hpp>

namespace millrace::cuda::cudnn {
namespace {

Problem convolution(Pass pass, const TensorView& input, const TensorView& output,
                    const ops::Window& given, bool adds, const DeviceOptions& options) {
  const auto [shape, out_channels, window] = backend::GpuConvolution(
      input, output.shape[3], given, options.tf32, pass != Pass::input_gradient);
  Problem problem{.pass = pass,
                  .type = input.type,
                  .out_channels = out_channels,
                  .window = window,
                  .adds = adds};
  std::ranges::copy(shape.extents(), problem.extents.begin());
  return problem;
}

}  // namespace

bool is_aligned(const TensorView& tensor) {
  return reinterpret_cast<std::uintptr_t>(tensor.data) % alignment == 0;
}

std::string to_string(const Problem& problem) {
  constexpr std::array layers{"convolution", "attention"};
  constexpr std::array passes{"", "the input gradient of ", "the weight gradient of "};
  const std::string text =
      fmt::format("{}the {} of {}{}", passes.at(static_cast<std::size_t>(problem.pass)),
                  layers.at(static_cast<std::size_t>(problem.layer)),
                  millrace::to_string(problem.type), millrace::to_string(problem.input()));
  if (problem.layer == Layer::attention) {
    return fmt::format("{} on {} key heads{}{}", text, problem.key_heads,
                       problem.causal ? "" : ", without a mask",
                       problem.dropout > 0 ? ", with dropout" : "");
  }
  return fmt::format("{} to {} by a {}x{} window", text, millrace::to_string(problem.output()),
                     problem.window.height, problem.window.width);
}

std::string key_of(const Problem& problem) {
  // A new member fails this binding, and so cannot be forgotten.
  const auto& [layer, pass, type, extents, channels, window, adds, dropout, key_heads, causal] =
      problem;
  return fmt::format("{}; {}, adds {}, dropout {}", to_string(problem), to_string(window), adds,
                     dropout);
}

Problem problem_of(const ops::Convolution& op, const DeviceOptions& options) {
  return convolution(Pass::forward, op.input, op.output, op.window, static_cast<bool>(op.bias),
                     options);
}

Problem problem_of(const ops::ConvolutionInputGradient& op, const DeviceOptions& options) {
  return convolution(Pass::input_gradient, op.input_gradient, op.output_gradient, op.window,
                     op.accumulate, options);
}

Problem problem_of(const ops::ConvolutionParameterGradient& op, const DeviceOptions& options) {
  return convolution(Pass::weight_gradient, op.input, op.output_gradient, op.window, false,
                     options);
}

std::optional<Problem> problem_of(const ops::Attention& op, Pass pass,
                                  const DeviceOptions& options) {
  // There is no backward pass in f32, for a single token or, before Hopper, for larger heads.
  const Shape& shape = op.output.shape;
  if (op.output.type == DType::f32 || shape[1] == 1 || shape[3] % 8 != 0 || shape[3] > 128) {
    return std::nullopt;
  }
  // Samples and heads are axes of a grid, which only the launch would find too long.
  if (std::max(shape[0], shape[2]) > 65535) return std::nullopt;
  return Problem{.layer = Layer::attention,
                 .pass = pass,
                 .type = op.output.type,
                 .extents = {shape[0], shape[2], shape[1], shape[3]},
                 .adds = pass != Pass::forward && !options.deterministic,
                 .dropout = op.dropout.probability,
                 .key_heads = op.key_heads(),
                 .causal = op.causal};
}

}  // namespace millrace::cuda::cudnn
