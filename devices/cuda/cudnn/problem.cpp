#include <algorithm>

#include <fmt/format.h>

#include <millrace/devices/cuda/cudnn/problem.hpp>

namespace millrace::cuda::cudnn {
namespace {

/// A byte of a mask, and 16 bytes of a 16-bit type.
constexpr std::int64_t channel_multiple = 8;

Problem make(Layer layer, Pass pass, const TensorView& input, const TensorView& output,
             const ops::Window& window = {}) {
  Problem problem{.layer = layer,
                  .pass = pass,
                  .type = input.type,
                  .out_channels = output.shape[3],
                  .slide = {window.height, window.width, window.stride, window.padding}};
  std::ranges::copy(input.shape.extents(), problem.extents.begin());
  return problem;
}

Problem padded(Problem problem, const DeviceOptions& options) {
  if (problem.type == DType::f32 && !options.tf32) return problem;
  const auto multiple = alignment / static_cast<std::int64_t>(size_of(problem.type));
  problem.extents[3] = (problem.extents[3] + multiple - 1) / multiple * multiple;
  return problem;
}

std::optional<Problem> norm(Pass pass, const TensorView& input, const ops::BatchNormMemo& memo,
                            const TensorView& residual, const TensorView& scale) {
  // Its kernels index the mask with an int.
  const bool has_engine = input.shape[3] % channel_multiple == 0 && input.elements() <= INT32_MAX &&
                          input.elements() > input.shape[3] && (memo.mask || !residual);
  const auto small = {memo.mean, memo.inverse_deviation, memo.mask, scale};
  if (!has_engine || !std::ranges::all_of(small, is_aligned)) return std::nullopt;
  Problem problem = make(Layer::batch_norm, pass, input, input);
  problem.adds = static_cast<bool>(residual);
  problem.marks = static_cast<bool>(memo.mask);
  return problem;
}

std::optional<Problem> pool(Layer layer, Pass pass, const TensorView& input,
                            const ops::Window& window, const TensorView& winners = {}) {
  // The engines that pool for training are marked as using tensor cores, which round f32.
  if (input.type == DType::f32 || input.shape[3] % channel_multiple != 0 || !is_aligned(winners)) {
    return std::nullopt;
  }
  Problem problem = make(layer, pass, input, input, window);
  problem.marks = static_cast<bool>(winners);
  return problem;
}

}  // namespace

bool is_aligned(const TensorView& tensor) {
  return reinterpret_cast<std::uintptr_t>(tensor.data) % alignment == 0;
}

std::string to_string(const Problem& problem) {
  constexpr std::array layers{"convolution", "batch norm", "max pool", "average pool", "attention"};
  constexpr std::array passes{"", "the input gradient of ", "the weight gradient of "};
  const std::string text =
      fmt::format("{}the {} of {}{}", passes.at(static_cast<std::size_t>(problem.pass)),
                  layers.at(static_cast<std::size_t>(problem.layer)),
                  millrace::to_string(problem.type), millrace::to_string(problem.input()));
  if (problem.layer == Layer::attention)
    return text + (problem.dropout > 0 ? ", with dropout" : "");
  if (problem.layer == Layer::batch_norm) {
    return text + (problem.adds ? " plus a residual" : "") + (problem.marks ? ", with ReLU" : "");
  }
  return fmt::format("{} to {} by a {}x{} window", text, millrace::to_string(problem.output()),
                     problem.window().height, problem.window().width);
}

std::string key_of(const Problem& problem) {
  // A new member fails this binding, and so cannot be forgotten.
  const auto& [layer, pass, type, extents, channels, slide, adds, marks, dropout] = problem;
  return fmt::format("{}; stride {}, padding {}, adds {}, marks {}, dropout {}", to_string(problem),
                     slide[2], slide[3], adds, marks, dropout);
}

Problem problem_of(const ops::Convolution& op, const DeviceOptions& options) {
  Problem problem = make(Layer::convolution, Pass::forward, op.input, op.output, op.window);
  problem.adds = static_cast<bool>(op.bias);
  return padded(problem, options);
}

Problem problem_of(const ops::ConvolutionParameterGradient& op, const DeviceOptions& options) {
  return padded(
      make(Layer::convolution, Pass::weight_gradient, op.input, op.output_gradient, op.window),
      options);
}

Problem problem_of(const ops::ConvolutionInputGradient& op) {
  Problem problem = make(Layer::convolution, Pass::input_gradient, op.input_gradient,
                         op.output_gradient, op.window);
  problem.adds = op.accumulate;
  return problem;
}

std::optional<Problem> problem_of(const ops::BatchNorm& op) {
  if (op.shared_moments || !is_aligned(op.norm.bias)) return std::nullopt;
  return norm(Pass::forward, op.norm.input, op.memo, op.norm.residual, op.norm.scale);
}

std::optional<Problem> problem_of(const ops::BatchNormGradient& op) {
  if (op.shared_sums) return std::nullopt;
  return norm(Pass::input_gradient, op.gradient.input, op.gradient.memo, op.residual_gradient,
              op.scale);
}

std::optional<Problem> problem_of(const ops::MaxPool& op) {
  return pool(Layer::max_pool, Pass::forward, op.input, op.window, op.winners);
}

std::optional<Problem> problem_of(const ops::MaxPoolGradient& op) {
  return pool(Layer::max_pool, Pass::input_gradient, op.input_gradient, op.window, op.winners);
}

std::optional<Problem> problem_of(const ops::AveragePool& op) {
  return pool(Layer::average_pool, Pass::forward, op.input, op.window);
}

std::optional<Problem> problem_of(const ops::AveragePoolGradient& op) {
  return pool(Layer::average_pool, Pass::input_gradient, op.input_gradient, op.window);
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
                 .dropout = op.dropout.probability};
}

}  // namespace millrace::cuda::cudnn
