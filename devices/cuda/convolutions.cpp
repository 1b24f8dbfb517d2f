#include <array>
#include <functional>
#include <optional>

#include <millrace/devices/cuda/convolutions.hpp>
#include <millrace/devices/cuda/cudnn/rounding_probe.hpp>

namespace millrace::cuda {
namespace {

using cudnn::Library;
using cudnn::Plan;
using cudnn::Problem;
using cudnn::Role;

TensorView as_matrix(const TensorView& images) {
  return images.reshaped({pixels_of(images), images.shape[-1]});
}

/// Whether the convolution is a matmul of pixels and weights. cuDNN would make it one too, but
/// round the partial sums of a weight's gradient to 16 bits.
bool is_pointwise(const ops::Window& window) {
  return window == ops::Window{};
}

/// A convolution's tensor, as the op has it and as cuDNN wants it.
struct Operand {
  TensorView at(std::byte* staging) const {
    return is_staged ? TensorView{staging + offset, shape, type} : own;
  }

  void copy_in(const LaunchContext& context, const TensorView& staged) const {
    // Only a weight has more rows.
    if (own.shape[0] < shape[0]) {
      check(cudaMemsetAsync(staged.data, 0, staged.bytes(), context.stream), "padding a weight");
    }
    if (fold) return run(context, Fold{own, staged.rows(0, own.shape[0]), *fold});
    run(context, CopyChannels{own, staged.rows(0, own.shape[0])});
  }

  void copy_out(const LaunchContext& context, const TensorView& staged, bool accumulate) const {
    if (fold) return run(context, UnfoldWeight{staged, own, *fold, accumulate});
    run(context, CopyChannels{staged.rows(0, own.shape[0]), own, accumulate});
  }

  TensorView own;
  Shape shape;
  DType type;
  std::optional<ops::Window> fold;
  bool is_staged = false;
  std::size_t offset = 0;
};

/// In the order of the passes that write them.
std::array<Operand, 3> operands_of(const Problem& problem, const ops::Convolution& tensors) {
  std::array operands{Operand{tensors.output, problem.output(), problem.type},
                      Operand{tensors.input, problem.input(), problem.type},
                      Operand{tensors.weight, problem.weight(), problem.type}};
  if (const ops::Window& window = tensors.window; window != problem.window) {
    operands[1].fold = window;
    operands[2].fold = {window.height, window.width, window.stride};
  }
  for (Operand& each : operands) each.is_staged = each.fold || each.shape != each.own.shape;
  // cuDNN's fast engines write a weight's gradient in the inputs' type, and cannot add to it.
  if (problem.pass == cudnn::Pass::weight_gradient) operands[2].is_staged = true;
  return operands;
}

}  // namespace

// A 16-bit result that is added to stays with cuDNN, which can round the sum once.

void Convolutions::enqueue(const ops::Convolution& op) {
  if (is_pointwise(op.window) && !op.bias) {
    return cublas_.enqueue({.left = as_matrix(op.input),
                            .right = as_matrix(op.weight),
                            .output = as_matrix(op.output),
                            .right_transposed = true});
  }
  if (op.bias) run(context_, RepeatRow{op.bias, as_matrix(op.output)});
  convolve(cudnn::problem_of(op, gpu_.options), op, static_cast<bool>(op.bias));
}

void Convolutions::enqueue(const ops::ConvolutionInputGradient& op) {
  if (is_pointwise(op.window) && !op.accumulate) {
    return cublas_.enqueue({.left = as_matrix(op.output_gradient),
                            .right = as_matrix(op.weight),
                            .output = as_matrix(op.input_gradient)});
  }
  convolve(cudnn::problem_of(op, gpu_.options),
           {op.input_gradient, op.weight, {}, op.output_gradient, op.window}, op.accumulate);
}

void Convolutions::enqueue(const ops::ConvolutionParameterGradient& op) {
  if (op.bias_gradient) {
    run(context_, SumRows{as_matrix(op.output_gradient), op.bias_gradient, op.accumulate});
  }
  if (!op.weight_gradient) return;
  if (is_pointwise(op.window)) {
    return cublas_.enqueue({.left = as_matrix(op.output_gradient),
                            .right = as_matrix(op.input),
                            .output = as_matrix(op.weight_gradient),
                            .left_transposed = true,
                            .accumulate = op.accumulate});
  }
  convolve(cudnn::problem_of(op, gpu_.options),
           {op.input, op.weight_gradient, {}, op.output_gradient, op.window}, op.accumulate);
}

void Convolutions::convolve(const Problem& problem, const ops::Convolution& tensors,
                            bool accumulate) {
  std::array operands = operands_of(problem, tensors);
  const Operand& result = operands.at(static_cast<std::size_t>(problem.pass));
  std::size_t bytes = 0;
  for (Operand& each : operands) {
    each.offset = bytes;
    if (each.is_staged) {
      bytes += Library::whole_blocks(TensorView{nullptr, each.shape, each.type}.bytes());
    }
  }

  const auto execute = [&](const Plan& plan, const TensorView& target) {
    const auto place = [&](const Operand& each) {
      const TensorView view = &each == &result ? target : each.at(library_.staging(plan));
      if (each.is_staged && (&each != &result || problem.adds)) each.copy_in(context_, view);
      return view.data;
    };
    library_.execute(plan, {{Role::output, place(operands[0])},
                            {Role::input, place(operands[1])},
                            {Role::weight, place(operands[2])}});
  };
  cudnn::RoundingProbe probe(gpu_, context_, problem);
  // A trial must not add to the result.
  const auto trial = [&](const Plan& plan) {
    execute(plan, problem.adds ? probe.result() : result.at(library_.staging(plan)));
  };
  const auto rounds_once = [&](const Plan& plan) { return probe.rounds_once(library_, plan); };
  const bool may_round_twice = problem.adds && problem.type != DType::f32;
  const Plan& plan =
      *library_.plan_for(problem, bytes, std::cref(trial),
                         may_round_twice ? std::cref(rounds_once) : cudnn::Vetting{});
  const TensorView target = result.at(library_.staging(plan));
  execute(plan, target);
  if (result.is_staged) result.copy_out(context_, target, accumulate && !problem.adds);
}

}  // namespace millrace::cuda
