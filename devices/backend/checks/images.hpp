#pragma once

// The checks of the ops in image_ops.hpp.

#include <algorithm>
#include <cmath>

#include <millrace/devices/any_op.hpp>
#include <millrace/devices/backend/op_check.hpp>

namespace millrace::backend {

/// Returns the number of channels.
inline std::int64_t check_images(const OpCheck& check, Operand images) {
  check.real(images);
  if (images.view.shape.rank() != 4) check.refuse(images, "[samples, height, width, channels]");
  check.aligned(images);
  return images.view.shape[3];
}

inline void check_same_images(const OpCheck& check, Operand tensor, Operand basis) {
  check.like(tensor, basis);
  check.aligned(tensor);
}

/// Returns the shape of the weight.
inline Shape check_convolution(const OpCheck& check, Operand input, Operand output,
                               const ops::Window& window, const ops::FusedPool& pool, bool adds) {
  const std::int64_t in = check_images(check, input);
  const std::int64_t out = check_images(check, output);
  Shape shape = window.over(input.view.shape, out);
  if (pool.winners) {
    if (adds) check.refuse("with a pool, it takes no bias and adds to no input's gradient");
    shape = ops::FusedPool::window.over(shape, out);
    check.is({"winners", pool.winners}, DType::u8, shape, &input);
  }
  check.is(output, input.view.type, shape, &input);
  if (in % window.groups != 0 || out % window.groups != 0) {
    check.refuse(std::to_string(window.groups) + " groups must divide both " + std::to_string(in) +
                 " and " + std::to_string(out) + " channels");
  }
  return {out, window.height, window.width, in / window.groups};
}

inline void check_pool(const OpCheck& check, Operand input, Operand output,
                       const ops::Window& window) {
  const std::int64_t channels = check_images(check, input);
  check.is(output, input.view.type, window.over(input.view.shape, channels), &input);
  check.aligned(output);
  if (window.dilation != 1 || window.groups != 1) check.refuse("it takes no dilation or groups");
  if (2 * window.padding > std::min(window.height, window.width)) {
    check.refuse("the padding of a window of " + to_string(window) + " is more than half of it");
  }
}

inline void check_max_pool(const OpCheck& check, Operand input, Operand output,
                           const TensorView& winners, const ops::Window& window) {
  check_pool(check, input, output, window);
  check.none_or({"winners", winners}, DType::u8, output.view.shape, &output);
  if (std::int64_t{window.height} * window.width > 127) {
    check.refuse("a window of " + to_string(window) + " holds more than 127 elements");
  }
}

inline void check_upsample(const OpCheck& check, Operand input, Operand output) {
  const std::int64_t channels = check_images(check, input);
  check_images(check, output);
  check.is(output, input.view.type,
           output.view.shape.with(0, input.view.shape[0]).with(3, channels), &input);
}

inline std::int64_t check_norm(const OpCheck& check, const ops::Normalization& norm) {
  const Operand input{"input", norm.input};
  const std::int64_t channels = check_images(check, input);
  check.is({"scale", norm.scale}, DType::f32, {channels}, &input);
  check.is({"bias", norm.bias}, DType::f32, {channels}, &input);
  if (norm.residual) check_same_images(check, {"residual", norm.residual}, input);
  check_same_images(check, {"output", norm.output}, input);
  if (!std::isnormal(norm.epsilon) || norm.epsilon < 0) check.refuse("epsilon must be above 0");
  return channels;
}

inline void check_memo(const OpCheck& check, const ops::BatchNormMemo& memo, const Operand& input) {
  const Shape& shape = input.view.shape;
  check.is({"memo.mean", memo.mean}, DType::f32, {shape[3]}, &input);
  check.is({"memo.inverse_deviation", memo.inverse_deviation}, DType::f32, {shape[3]}, &input);
  check.none_or({"memo.mask", memo.mask}, DType::u8, {ops::BatchNormMemo::mask_bytes(shape)},
                &input);
}

inline std::int64_t check_norm_gradient(const OpCheck& check,
                                        const ops::NormalizationGradient& gradient) {
  const Operand input{"input", gradient.input};
  const std::int64_t channels = check_images(check, input);
  check_same_images(check, {"output_gradient", gradient.output_gradient}, input);
  check_memo(check, gradient.memo, input);
  check.none_or({"scale_gradient", gradient.scale_gradient}, DType::f32, {channels}, &input);
  check.none_or({"bias_gradient", gradient.bias_gradient}, DType::f32, {channels}, &input);
  return channels;
}

inline void check_observation(const OpCheck& check, const ops::Observation& seen,
                              const Shape& shape) {
  check.is({"an observation's sum", seen.sum}, DType::f32, shape);
  check.is({"an observation's weight", seen.weight}, DType::f32, shape);
}

inline void validate(const OpCheck& check, const ops::NormalizeImages& op) {
  const Operand output{"output", op.output};
  const std::int64_t channels = check_images(check, output);
  if (channels > 4) check.refuse(output, "of at most 4 channels");
  check.is({"input", op.input}, DType::u8, op.output.shape, &output);
  for (std::int64_t i = 0; i < channels; ++i) {
    if (!std::isfinite(op.mean[i]) || !std::isnormal(op.deviation[i])) {
      check.refuse("each mean and deviation must be finite, and no deviation 0");
    }
  }
  const ops::Erasing& erasing = op.erasing;
  const bool is_sound = erasing.probability >= 0 && erasing.probability <= 1 &&
                        erasing.least_area >= 0 && erasing.least_area <= erasing.most_area &&
                        erasing.most_area <= 1 && erasing.least_ratio >= 1e-6 &&
                        erasing.least_ratio <= erasing.most_ratio && erasing.most_ratio <= 1e6;
  if (!is_sound)
    check.refuse("erasing needs a probability and areas in [0, 1], and ratios above 0");
  if (erasing.probability > 0)
    check.is({"keys", op.keys}, DType::i64, {op.output.shape[0]}, &output);
}

inline void validate(const OpCheck& check, const ops::Convolution& op) {
  const Operand input{"input", op.input};
  const Shape weight = check_convolution(check, input, {"output", op.output}, op.window, op.pool,
                                         static_cast<bool>(op.bias));
  check.is({"weight", op.weight}, op.input.type, weight, &input);
  check.aligned({"weight", op.weight});
  check.none_or({"bias", op.bias}, op.input.type, {weight[0]}, &input);
}

inline void validate(const OpCheck& check, const ops::ConvolutionInputGradient& op) {
  const Operand input{"input_gradient", op.input_gradient};
  const Shape weight = check_convolution(check, input, {"output_gradient", op.output_gradient},
                                         op.window, op.pool, op.accumulate);
  check.is({"weight", op.weight}, op.input_gradient.type, weight, &input);
  check.aligned({"weight", op.weight});
}

inline void validate(const OpCheck& check, const ops::ConvolutionParameterGradient& op) {
  const Operand input{"input", op.input};
  const Shape weight = check_convolution(check, input, {"output_gradient", op.output_gradient},
                                         op.window, op.pool, static_cast<bool>(op.bias_gradient));
  check.none_or({"weight_gradient", op.weight_gradient}, DType::f32, weight, &input);
  check.aligned({"weight_gradient", op.weight_gradient});
  check.none_or({"bias_gradient", op.bias_gradient}, DType::f32, {weight[0]}, &input);
}

inline void validate(const OpCheck& check, const ops::MaxPool& op) {
  check_max_pool(check, {"input", op.input}, {"output", op.output}, op.winners, op.window);
}

inline void validate(const OpCheck& check, const ops::MaxPoolGradient& op) {
  check.present({"winners", op.winners});
  check_max_pool(check, {"input_gradient", op.input_gradient},
                 {"output_gradient", op.output_gradient}, op.winners, op.window);
}

inline void validate(const OpCheck& check, const ops::AveragePool& op) {
  check_pool(check, {"input", op.input}, {"output", op.output}, op.window);
}

inline void validate(const OpCheck& check, const ops::AveragePoolGradient& op) {
  check_pool(check, {"input_gradient", op.input_gradient}, {"output_gradient", op.output_gradient},
             op.window);
}

inline void validate(const OpCheck& check, const ops::Upsample& op) {
  check_upsample(check, {"input", op.input}, {"output", op.output});
}

inline void validate(const OpCheck& check, const ops::UpsampleGradient& op) {
  check_upsample(check, {"input_gradient", op.input_gradient},
                 {"output_gradient", op.output_gradient});
}

inline void validate(const OpCheck& check, const ops::FixedBatchNorm& op) {
  const std::int64_t channels = check_norm(check, op.norm);
  check.is({"mean", op.mean}, DType::f32, {channels});
  check.is({"variance", op.variance}, DType::f32, {channels});
}

inline void validate(const OpCheck& check, const ops::ChannelMoments& op) {
  const Operand input{"input", op.input};
  check.is({"moments", op.moments}, DType::f64, {(2 * check_images(check, input)) + 1}, &input);
}

inline void validate(const OpCheck& check, const ops::BatchNorm& op) {
  const std::int64_t channels = check_norm(check, op.norm);
  check_memo(check, op.memo, {"input", op.norm.input});
  if (static_cast<bool>(op.memo.mask) != (op.norm.activation != ops::Activation::none)) {
    check.refuse("memo.mask must be given exactly if there is an activation");
  }
  for (const ops::Observation* seen : {&op.mean_seen, &op.variance_seen}) {
    if (seen->sum || seen->weight) check_observation(check, *seen, {channels});
  }
  check.none_or({"shared_moments", op.shared_moments}, DType::f64, {(2 * channels) + 1});
}

inline void validate(const OpCheck& check, const ops::BatchNormGradientSums& op) {
  check.is({"sums", op.sums}, DType::f64, {(2 * check_norm_gradient(check, op.gradient)) + 1});
}

inline void validate(const OpCheck& check, const ops::BatchNormGradient& op) {
  const Operand input{"input", op.gradient.input};
  const std::int64_t channels = check_norm_gradient(check, op.gradient);
  check.is({"scale", op.scale}, DType::f32, {channels}, &input);
  check_same_images(check, {"input_gradient", op.input_gradient}, input);
  if (op.residual_gradient) {
    check_same_images(check, {"residual_gradient", op.residual_gradient}, input);
  }
  check.none_or({"shared_sums", op.shared_sums}, DType::f64, {(2 * channels) + 1}, &input);
  if (op.shared_sums && (op.gradient.scale_gradient || op.gradient.bias_gradient)) {
    check.refuse("with shared sums, the parameters' gradients must be none");
  }
}

inline void validate(const OpCheck& check, const ops::BlendStatistics& op) {
  check.is({"state", op.state}, DType::u8, {sizeof(ops::UpdateState)});
  check.is({"running", op.running}, DType::f32, op.running.shape);
  check_observation(check, op.seen, op.running.shape);
}

inline void validate(const OpCheck& check, const ops::CountTopHits& op) {
  const Operand logits{"logits", op.logits};
  check.real_matrix(logits);
  check.is({"targets", op.targets}, DType::i32, {op.logits.shape[0]}, &logits);
  check.is({"hits", op.hits}, DType::f64, {1});
  if (op.k < 1) check.refuse("k must be at least 1");
}

}  // namespace millrace::backend
