#include <functional>

#include <millrace/base/environment.hpp>
#include <millrace/devices/cuda/images.hpp>

namespace millrace::cuda {
namespace {

using cudnn::Library;
using cudnn::Plan;
using cudnn::Problem;
using cudnn::Role;

std::size_t staged_bytes(const Shape& shape, DType type) {
  return Library::whole_blocks(TensorView{nullptr, shape, type}.bytes());
}

/// What `padded` takes.
std::size_t padded_bytes(const TensorView& tensor, const Shape& shape) {
  return tensor.shape == shape ? 0 : staged_bytes(shape, tensor.type);
}

TensorView as_matrix(const TensorView& images) {
  return images.reshaped({pixels_of(images), images.shape[-1]});
}

}  // namespace

ImageLayers::ImageLayers(Gpu& gpu, const LaunchContext& context)
    : gpu_(gpu),
      context_(context),
      prefers_own_kernels_(is_switched_on("MILLRACE_OWN_KERNELS")),
      library_(gpu, context.stream) {}

void ImageLayers::enqueue(const ops::Convolution& op) {
  const Problem problem = cudnn::problem_of(op, gpu_.options);
  const std::size_t input_bytes = padded_bytes(op.input, problem.input());
  const auto convolve = [&](const Plan& plan) {
    std::byte* staging = library_.staging(plan);
    // The bias goes in first and the sum is added to it, so the result is rounded once.
    if (op.bias) run(context_, RepeatRow{op.bias, as_matrix(op.output)});
    library_.execute(plan,
                     {{Role::input, padded(op.input, problem.input(), staging)},
                      {Role::weight, padded(op.weight, problem.weight(), staging + input_bytes)},
                      {Role::output, op.output.data}});
  };
  convolve(*library_.plan_for(problem, input_bytes + padded_bytes(op.weight, problem.weight()),
                              std::cref(convolve)));
}

void ImageLayers::enqueue(const ops::ConvolutionInputGradient& op) {
  const auto convolve = [&](const Plan& plan, const void* result) {
    library_.execute(plan, {{Role::input, result},
                            {Role::weight, op.weight.data},
                            {Role::output, op.output_gradient.data}});
  };
  // A trial must not add to the gradient.
  StandIn stand_in(gpu_, op.input_gradient);
  const auto trial = [&](const Plan& plan) {
    convolve(plan, op.accumulate ? stand_in.get().data : op.input_gradient.data);
  };
  convolve(*library_.plan_for(cudnn::problem_of(op), 0, std::cref(trial)), op.input_gradient.data);
}

void ImageLayers::enqueue(const ops::ConvolutionParameterGradient& op) {
  if (op.bias_gradient) {
    run(context_, SumRows{as_matrix(op.output_gradient), op.bias_gradient, op.accumulate});
  }
  if (!op.weight_gradient) return;

  // cuDNN's fast engines write the inputs' type, and a trial must not add to a gradient. The room
  // is kept in any case, since a later step may accumulate although the first does not.
  const Problem problem = cudnn::problem_of(op, gpu_.options);
  const std::size_t weight_bytes = staged_bytes(problem.weight(), problem.type);
  const bool is_direct =
      problem.type == DType::f32 && !op.accumulate && problem.weight() == op.weight_gradient.shape;
  const auto convolve = [&](const Plan& plan) {
    std::byte* staging = library_.staging(plan);
    library_.execute(plan,
                     {{Role::input, padded(op.input, problem.input(), staging + weight_bytes)},
                      {Role::weight, is_direct ? op.weight_gradient.data : staging},
                      {Role::output, op.output_gradient.data}});
  };
  const Plan& plan = *library_.plan_for(
      problem, weight_bytes + padded_bytes(op.input, problem.input()), std::cref(convolve));
  convolve(plan);
  if (is_direct) return;
  run(context_, CopyChannels{{library_.staging(plan), problem.weight(), problem.type},
                             op.weight_gradient,
                             op.accumulate});
}

void ImageLayers::enqueue(const ops::BatchNorm& op) {
  const auto normalize = [&](const Plan& plan) {
    alignas(cudnn::alignment) const float epsilon = op.norm.epsilon;
    alignas(cudnn::alignment) const float zero = 0;
    library_.execute(plan, {{Role::input, op.norm.input.data},
                            {Role::scale, op.norm.scale.data},
                            {Role::bias, op.norm.bias.data},
                            {Role::residual, op.norm.residual.data},
                            {Role::output, op.norm.output.data},
                            {Role::mean, op.memo.mean.data},
                            {Role::inverse_deviation, op.memo.inverse_deviation.data},
                            {Role::marks, op.memo.mask.data},
                            {Role::epsilon, &epsilon},
                            {Role::zero, op.memo.mask ? &zero : nullptr}});
  };
  const Plan* plan = norm_plan(cudnn::problem_of(op), 0, std::cref(normalize));
  if (plan == nullptr) return run(context_, op);
  normalize(*plan);
  run(context_, FinishBatchNorm{op});
}

void ImageLayers::enqueue(const ops::BatchNormGradient& op) {
  // cuDNN's blocks wait for each other, so it cannot start until it has the whole GPU. It would
  // wait out each all-reduce that backward is meant to hide.
  if (gpu_.has_peers) return run(context_, op);

  // cuDNN always writes both parameters' gradients, and cannot add to them.
  const ops::NormalizationGradient& gradient = op.gradient;
  const std::size_t bytes = staged_bytes(op.scale.shape, DType::f32);
  TensorView scale;
  TensorView bias;
  const auto differentiate = [&](const Plan& plan) {
    const auto place_for = [&](const TensorView& wanted, std::size_t offset) {
      if (wanted && !gradient.accumulate && cudnn::is_aligned(wanted)) return wanted;
      return TensorView{library_.staging(plan) + offset, op.scale.shape, DType::f32};
    };
    scale = place_for(gradient.scale_gradient, 0);
    bias = place_for(gradient.bias_gradient, bytes);
    library_.execute(plan, {{Role::output, gradient.output_gradient.data},
                            {Role::input, gradient.input.data},
                            {Role::scale, op.scale.data},
                            {Role::mean, gradient.memo.mean.data},
                            {Role::inverse_deviation, gradient.memo.inverse_deviation.data},
                            {Role::marks, gradient.memo.mask.data},
                            {Role::input_gradient, op.input_gradient.data},
                            {Role::residual, op.residual_gradient.data},
                            {Role::scale_gradient, scale.data},
                            {Role::bias_gradient, bias.data}});
  };
  const Plan* plan = norm_plan(cudnn::problem_of(op), 2 * bytes, std::cref(differentiate));
  if (plan == nullptr) return run(context_, op);
  differentiate(*plan);
  for (const CopyChannels& copy :
       {CopyChannels{scale, gradient.scale_gradient, gradient.accumulate},
        CopyChannels{bias, gradient.bias_gradient, gradient.accumulate}}) {
    if (copy.to && copy.to.data != copy.from.data) run(context_, copy);
  }
}

void ImageLayers::enqueue(const ops::MaxPool& op) {
  if (!try_pool(cudnn::problem_of(op), op.input, op.output, op.winners)) run(context_, op);
}

void ImageLayers::enqueue(const ops::MaxPoolGradient& op) {
  if (!try_pool(cudnn::problem_of(op), op.input_gradient, op.output_gradient, op.winners)) {
    run(context_, op);
  }
}

void ImageLayers::enqueue(const ops::AveragePool& op) {
  if (!try_pool(cudnn::problem_of(op), op.input, op.output)) run(context_, op);
}

void ImageLayers::enqueue(const ops::AveragePoolGradient& op) {
  if (!try_pool(cudnn::problem_of(op), op.input_gradient, op.output_gradient)) run(context_, op);
}

// Winners are read by whoever wrote them, so cuDNN gets both passes or neither.
bool ImageLayers::try_pool(const std::optional<Problem>& problem, const TensorView& input,
                           const TensorView& output, const TensorView& winners) {
  if (!problem || prefers_own_kernels_) return false;
  const auto execute = [&](const Plan& plan, const TensorView& large) {
    library_.execute(
        plan,
        {{Role::input, large.data}, {Role::output, output.data}, {Role::marks, winners.data}});
  };
  const auto pool = [&](const Plan& plan) { execute(plan, input); };
  const bool is_forward = problem->pass == cudnn::Pass::forward;
  if (winners && !is_forward && !library_.has_plan(*problem)) return false;
  const Plan* plan = library_.plan_for(*problem, 0, std::cref(pool));
  if (plan == nullptr) return false;
  if (winners && is_forward) {
    Problem backward = *problem;
    backward.pass = cudnn::Pass::input_gradient;
    StandIn gradient(gpu_, input);
    const auto trial = [&](const Plan& candidate) { execute(candidate, gradient.get()); };
    if (library_.plan_for(backward, 0, std::cref(trial)) == nullptr) return false;
  }
  pool(*plan);
  return true;
}

const Plan* ImageLayers::norm_plan(const std::optional<Problem>& problem, std::size_t staging_bytes,
                                   const Library::Trial& trial) {
  // An epoch's short last batch would double the plans to compile, and never earn that time back.
  if (!problem || prefers_own_kernels_ || library_.is_remainder(*problem)) return nullptr;
  return library_.plan_for(*problem, staging_bytes, trial);
}

const void* ImageLayers::padded(const TensorView& tensor, const Shape& shape,
                                std::byte* staging) const {
  if (tensor.shape == shape) return tensor.data;
  run(context_, CopyChannels{tensor, {staging, shape, tensor.type}});
  return staging;
}

}  // namespace millrace::cuda
