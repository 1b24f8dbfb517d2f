#include <millrace/models/batch_norm.hpp>
#include <millrace/models/detail/layer_parts.hpp>

namespace millrace {
namespace {

/// Owns what an `ops::BatchNormMemo` views.
struct Memo {
  Tensor mean, inverse_deviation, mask;

  ops::BatchNormMemo view() const { return {mean, inverse_deviation, mask}; }
};

Tensor take_sums(Tape& tape, const TensorView& images) {
  return tape.take({(2 * images.shape[-1]) + 1}, DType::f64);
}

/// values * scale / sqrt(variance + epsilon) for each channel.
Tensor over_deviation(Tape& tape, const TensorView& values, const TensorView& scale,
                      const TensorView& variance, float epsilon) {
  const Tensor zeros = tape.take(variance.shape, DType::f32);
  tape.stream().run(ops::Zero{zeros});
  Tensor result = tape.take(values.shape, values.type);
  tape.stream().run(ops::FixedBatchNorm{
      {values, scale, zeros, {}, result, Activation::none, epsilon}, zeros, variance});
  return result;
}

Tensor inverse_deviation(Tape& tape, const TensorView& variance, float epsilon) {
  const Tensor ones = tape.take(variance.shape, DType::f32);
  tape.stream().run(ops::Convert{variance, ones, 0, 1});
  const Tensor result =
      over_deviation(tape, ones.reshaped({1, 1, 1, ones.elements()}), ones, variance, epsilon);
  return result.alias(result.reshaped(variance.shape));
}

}  // namespace

BatchNorm::BatchNorm(Parameters& parameters, const std::string& name, std::int64_t channels,
                     const BatchNormOptions& options)
    : scale_(parameters.add(name + ".weight", {channels}, filled_with(1))),
      bias_(parameters.add(name + ".bias", {channels}, filled_with(0))),
      mean_(parameters.add(name + ".running_mean", {channels}, filled_with(0),
                           ParameterKind::statistic)),
      variance_(parameters.add(name + ".running_var", {channels}, filled_with(1),
                               ParameterKind::statistic)),
      options_(options) {}

Value BatchNorm::operator()(Tape& tape, const Value& input, const Value& residual) const {
  const Tensor output = tape.take(input.tensor.shape, tape.real());
  const ops::Normalization norm{
      input.tensor, tape.wide_weights(scale_), tape.wide_weights(bias_), residual.tensor,
      output,       options_.activation,       options_.epsilon};
  const bool observes =
      tape.is_training() && (tape.observation_of(mean_).sum || tape.observation_of(variance_).sum);
  return tape.record(output, {input, residual}, {scale_, bias_},
                     observes ? with_batch_statistics(tape, input, residual.entry, norm)
                              : with_running_statistics(tape, input, residual.entry, norm, output));
}

Tape::Backward BatchNorm::with_batch_statistics(Tape& tape, const Value& input, int residual,
                                                const ops::Normalization& norm) const {
  Memo memo{tape.take(norm.scale.shape, DType::f32), tape.take(norm.scale.shape, DType::f32)};
  if (norm.activation != Activation::none) {
    memo.mask = tape.take({ops::BatchNormMemo::mask_bytes(norm.input.shape)}, DType::u8);
  }
  Tensor moments;
  if (tape.shares_statistics()) {
    moments = take_sums(tape, norm.input);
    tape.stream().run(ops::ChannelMoments{norm.input, moments});
    tape.sum_over_replicas(moments);
  }
  tape.stream().run(ops::BatchNorm{norm, memo.view(), tape.observation_of(mean_),
                                   tape.observation_of(variance_), moments});

  return [layer = *this, input, residual, memo](Tape& back, const Tensor& output_gradient) {
    ops::NormalizationGradient gradient{output_gradient, input.tensor, memo.view()};
    layer.add_parameter_gradients(back, gradient);
    const bool goes_on = input.wants_gradient() || residual >= 0;
    Tensor sums;
    if (back.shares_statistics() || !goes_on) {
      sums = take_sums(back, input.tensor);
      back.stream().run(ops::BatchNormGradientSums{gradient, sums});
      if (!goes_on) return;
      back.sum_over_replicas(sums);
      gradient.scale_gradient = gradient.bias_gradient = {};
    }
    const Tensor to_input = back.take(input.tensor.shape, back.real());
    const Tensor masked =
        residual >= 0 && memo.mask ? back.take(to_input.shape, back.real()) : Tensor{};
    back.stream().run(
        ops::BatchNormGradient{gradient, back.wide_weights(layer.scale_), to_input, masked, sums});
    back.add_gradient(input, to_input);
    back.add_gradient({.entry = residual}, masked ? masked : output_gradient);
  };
}

Tape::Backward BatchNorm::with_running_statistics(Tape& tape, const Value& input, int residual,
                                                  const ops::Normalization& norm,
                                                  const Tensor& output) const {
  const ops::FixedBatchNorm op{norm, tape.wide_weights(mean_), tape.wide_weights(variance_)};
  tape.stream().run(op);
  if (!tape.is_training()) return {};

  const Tensor images = tape.learns(scale_) || tape.learns(bias_) ? input.tensor : Tensor{};
  const Tensor mask = norm.activation == Activation::none ? Tensor{} : output;
  return [layer = *this, op, images, entry = input.entry, residual, mask](
             Tape& back, const Tensor& output_gradient) {
    const Tensor passed =
        mask ? detail::relu_gradient(back, mask, output_gradient) : output_gradient;
    if (images) {
      const Tensor inverse = inverse_deviation(back, op.variance, op.norm.epsilon);
      ops::NormalizationGradient gradient{passed, images, {op.mean, inverse}};
      layer.add_parameter_gradients(back, gradient);
      back.stream().run(ops::BatchNormGradientSums{gradient, take_sums(back, images)});
    }
    if (entry >= 0) {
      back.add_gradient({.entry = entry},
                        over_deviation(back, passed, op.norm.scale, op.variance, op.norm.epsilon));
    }
    back.add_gradient({.entry = residual}, passed);
  };
}

void BatchNorm::add_parameter_gradients(Tape& tape, ops::NormalizationGradient& gradient) const {
  const Tape::ParameterGradient scale = tape.gradient_of(scale_);
  const Tape::ParameterGradient bias = tape.gradient_of(bias_);
  gradient.scale_gradient = scale.values;
  gradient.bias_gradient = bias.values;
  gradient.accumulate = scale.accumulate || bias.accumulate;
}

}  // namespace millrace
