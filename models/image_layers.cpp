#include <cmath>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/models/detail/layer_parts.hpp>
#include <millrace/models/image_layers.hpp>

namespace millrace {
namespace {

ops::Window window_of(const WindowOptions& options) {
  return {options.size, options.size, options.stride, options.padding};
}

Tensor take_pooled(Tape& tape, const Value& input, const ops::Window& window) {
  return tape.take(window.over(input.tensor.shape, input.tensor.shape[-1]), tape.real());
}

Value average_over(Tape& tape, const Value& input, const ops::Window& window) {
  Tensor output = take_pooled(tape, input, window);
  tape.stream().run(ops::AveragePool{input.tensor, output, window});
  const auto derive = [shape = input.tensor.shape, window](Tape& back, const Tensor& gradient) {
    Tensor result = back.take(shape, back.real());
    back.stream().run(ops::AveragePoolGradient{gradient, result, window});
    return result;
  };
  return detail::record_unary(tape, std::move(output), input, derive);
}

}  // namespace

Value normalize_images(Tape& tape, const Value& input, const ImageInput& options) {
  if (input.tensor.type != DType::u8) return normalize(tape, input);
  Tensor output = tape.take(input.tensor.shape, tape.real());
  tape.stream().run(ops::NormalizeImages{input.tensor, output, options.mean, options.deviation,
                                         tape.is_training() ? options.erasing : ops::Erasing{},
                                         tape.sample_keys()});
  tape.mix_batch(input.tensor, output);
  return {std::move(output)};
}

Value max_pool(Tape& tape, const Value& input, const WindowOptions& window) {
  const ops::Window over = window_of(window);
  Tensor output = take_pooled(tape, input, over);
  const Tensor winners = input.wants_gradient() ? tape.take(output.shape, DType::u8) : Tensor{};
  tape.stream().run(ops::MaxPool{input.tensor, output, winners, over});
  const auto derive = [=, shape = input.tensor.shape](Tape& back, const Tensor& gradient) {
    Tensor result = back.take(shape, back.real());
    back.stream().run(ops::MaxPoolGradient{gradient, winners, result, over});
    return result;
  };
  return detail::record_unary(tape, std::move(output), input, derive);
}

Value average_pool(Tape& tape, const Value& input, const WindowOptions& window) {
  return average_over(tape, input, window_of(window));
}

Value global_average_pool(Tape& tape, const Value& input) {
  const Shape& shape = input.tensor.shape;
  return flatten(
      tape, average_over(tape, input, {static_cast<int>(shape[1]), static_cast<int>(shape[2])}));
}

Value upsample(Tape& tape, const Value& input, const UpsampleOptions& options) {
  const Shape shape = input.tensor.shape;
  if (shape.rank() != 4 || options.scale < 1 || options.height < 0 || options.width < 0) {
    throw Error(fmt::format(
        "upsample: needs [samples, height, width, channels] and a scale or size of at least 1, but "
        "got {}, the scale {} and the size {}x{}",
        to_string(input.tensor), options.scale, options.height, options.width));
  }
  Tensor output =
      tape.take({shape[0], options.height > 0 ? options.height : shape[1] * options.scale,
                 options.width > 0 ? options.width : shape[2] * options.scale, shape[3]},
                input.tensor.type);
  tape.stream().run(ops::Upsample{input.tensor, output, options.mode});
  const auto derive = [shape, mode = options.mode](Tape& back, const Tensor& gradient) {
    Tensor result = back.take(shape, gradient.type);
    back.stream().run(ops::UpsampleGradient{gradient, result, mode});
    return result;
  };
  return detail::record_unary(tape, std::move(output), input, derive);
}

Convolution::Convolution(Parameters& parameters, const std::string& name, std::int64_t in,
                         std::int64_t out, const ConvolutionOptions& options)
    : window_(window_of(options.window)) {
  if (options.dilation < 1 || options.groups < 1 || in % options.groups != 0 ||
      out % options.groups != 0) {
    throw Error(fmt::format(
        "{}: needs a dilation of at least 1, and groups that divide {} and {} channels, but got "
        "the dilation {} and {} groups",
        name, in, out, options.dilation, options.groups));
  }
  if (options.window.size > 1) window_.dilation = options.dilation;
  window_.groups = options.groups;
  const Shape shape{out, in / options.groups, window_.height, window_.width};
  const Initializer uniform =
      uniform_within(1 / std::sqrt(static_cast<double>(shape.with(0, 1).elements())));
  weight_ =
      parameters.add(name + ".weight", shape, options.initializer ? options.initializer : uniform,
                     ParameterKind::filter);
  if (options.bias) bias_ = parameters.add(name + ".bias", {out}, uniform);
}

Value Convolution::operator()(Tape& tape, const Value& input) const {
  return convolve(tape, input, {});
}

Value Convolution::pooled(Tape& tape, const Value& input) const {
  const std::int64_t out = tape.weights(weight_).shape[0];
  if (bias_ || !tape.stream().fuses_pool(input.tensor, out, window_)) {
    return max_pool(tape, convolve(tape, input, {}), {2, 2});
  }
  const Shape shape = ops::FusedPool::window.over(window_.over(input.tensor.shape, out), out);
  return convolve(tape, input, tape.take(shape, DType::u8));
}

Value Convolution::convolve(Tape& tape, const Value& input, const Tensor& winners) const {
  detail::require_pass_type("convolution", tape, input.tensor);
  const TensorView weight = tape.weights(weight_);
  Tensor output = tape.take(
      winners ? winners.shape : window_.over(input.tensor.shape, weight.shape[0]), tape.real());
  tape.stream().run(
      ops::Convolution{input.tensor, weight, tape.weights(bias_), output, window_, {winners}});

  Tensor kept = tape.learns(weight_) || tape.learns(bias_) ? input.tensor : Tensor{};
  auto backward = [layer = *this, entry = input.entry, shape = input.tensor.shape, winners,
                   images = std::move(kept)](Tape& back, const Tensor& gradient) mutable {
    if (images) {
      const Tape::ParameterGradient filter = back.gradient_of(layer.weight_);
      const Tape::ParameterGradient bias = back.gradient_of(layer.bias_);
      back.stream().run(ops::ConvolutionParameterGradient{gradient,
                                                          images,
                                                          filter.values,
                                                          bias.values,
                                                          layer.window_,
                                                          filter.accumulate || bias.accumulate,
                                                          {winners}});
      images = {};  // its gradient can take its memory
    }
    if (entry < 0) return;
    // Adding to what is there saves two passes over a residual's gradient.
    Tensor result = winners ? Tensor{} : back.reclaim_gradient({.entry = entry});
    const bool accumulate = static_cast<bool>(result);
    if (!accumulate) result = back.take(shape, back.real());
    back.stream().run(ops::ConvolutionInputGradient{
        gradient, back.weights(layer.weight_), result, layer.window_, accumulate, {winners}});
    back.add_gradient({.entry = entry}, std::move(result));
  };
  return tape.record(std::move(output), {input}, {weight_, bias_}, std::move(backward));
}

}  // namespace millrace
