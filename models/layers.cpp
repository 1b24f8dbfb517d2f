#include <cmath>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/models/detail/layer_parts.hpp>
#include <millrace/models/layers.hpp>

namespace millrace {
namespace detail {
namespace {

/// A filter has a row for each output. None stays none.
TensorView weight_matrix(const TensorView& weight) {
  if (!weight) return weight;
  return weight.reshaped({weight.shape[0], weight.shape.with(0, 1).elements()});
}

}  // namespace

void require_pass_type(const char* layer, const Tape& tape, const TensorView& input) {
  if (input.type == tape.real()) return;
  throw Error(
      fmt::format("{}: this pass is in {}, but got {}; pass a batch through normalize first, or "
                  "cast to tape.real()",
                  layer, to_string(tape.real()), to_string(input)));
}

Tensor linear_output(Tape& tape, const TensorView& input, Parameter weight, Parameter bias,
                     Activation activation) {
  require_pass_type("linear", tape, input);
  const TensorView matrix = weight_matrix(tape.weights(weight));
  Tensor output = tape.take(input.shape.with(-1, matrix.shape[0]), tape.real());
  tape.stream().run(
      ops::Linear{as_matrix(input), matrix, tape.weights(bias), as_matrix(output), activation});
  return output;
}

void linear_parameter_gradients(Tape& tape, const TensorView& input, Parameter weight,
                                Parameter bias, const TensorView& output_gradient) {
  const Tape::ParameterGradient of_weight = tape.gradient_of(weight);
  const Tape::ParameterGradient of_bias = tape.gradient_of(bias);
  if (!of_weight.values && !of_bias.values) return;
  tape.stream().run(ops::LinearParameterGradient{as_matrix(output_gradient), as_matrix(input),
                                                 weight_matrix(of_weight.values), of_bias.values,
                                                 of_weight.accumulate || of_bias.accumulate});
}

void linear_gradients(Tape& tape, const Value& input, Parameter weight, Parameter bias,
                      const TensorView& output_gradient) {
  linear_parameter_gradients(tape, input.tensor, weight, bias, output_gradient);
  if (!input.wants_gradient()) return;
  Tensor input_gradient = take_like(tape, input.tensor);
  tape.stream().run(ops::LinearInputGradient{
      as_matrix(output_gradient), weight_matrix(tape.weights(weight)), as_matrix(input_gradient)});
  tape.add_gradient(input, std::move(input_gradient));
}

Tensor relu_gradient(Tape& tape, const Tensor& output, const Tensor& gradient) {
  Tensor masked = take_like(tape, gradient);
  tape.stream().run(ops::ReluGradient{output, gradient, masked});
  return masked;
}

}  // namespace detail

Value normalize(Tape& tape, const Value& input, float scale, float shift) {
  if (input.tensor.type == tape.real() && scale == 1 && shift == 0) return input;
  if (input.wants_gradient()) return millrace::scale(tape, input, scale, shift);
  Tensor output = tape.take(input.tensor.shape, tape.real());
  tape.stream().run(ops::Convert{input.tensor, output, scale, shift});
  tape.mix_batch(input.tensor, output);
  return {std::move(output)};
}

Value flatten(Tape& tape, const Value& input) {
  const Shape& shape = input.tensor.shape;
  const TensorView flat = input.tensor.reshaped({shape[0], shape.with(0, 1).elements()});
  return tape.record(
      input.tensor.alias(flat), {input}, {}, [input](Tape& back, const Tensor& gradient) {
        back.add_gradient(input, gradient.alias(gradient.reshaped(input.tensor.shape)));
      });
}

Value relu(Tape& tape, const Value& input) {
  const Tensor output = detail::take_like(tape, input.tensor);
  tape.stream().run(ops::Relu{input.tensor, output});
  return detail::record_unary(tape, output, input, [output](Tape& back, const Tensor& gradient) {
    return detail::relu_gradient(back, output, gradient);
  });
}

Value dropout(Tape& tape, const Value& input, float probability) {
  if (!tape.is_training() || probability == 0) return input;
  const auto drop = [probability, site = tape.next_random_site()](Tape& on, const Tensor& values) {
    Tensor dropped = detail::take_like(on, values);
    // A model may have folded a sample's windows or tokens into the first axis.
    const std::int64_t samples = on.sample_keys().elements();
    const bool is_folded = values.shape.rank() > 0 && values.shape[0] % samples == 0;
    const Shape rows = is_folded ? Shape{samples, values.elements() / samples} : values.shape;
    on.stream().run(ops::Dropout{values.reshaped(rows), dropped.reshaped(rows), on.sample_keys(),
                                 site, probability});
    return dropped;
  };
  return detail::record_unary(tape, drop(tape, input.tensor), input, drop);
}

Value linear(Tape& tape, const Value& input, Parameter weight, Parameter bias,
             Activation activation) {
  const Tensor output = detail::linear_output(tape, input.tensor, weight, bias, activation);
  const Tensor mask = activation == Activation::relu ? output : Tensor{};
  return tape.record(output, {input}, {weight, bias},
                     [input, weight, bias, mask](Tape& back, const Tensor& gradient) {
                       detail::linear_gradients(
                           back, input, weight, bias,
                           mask ? detail::relu_gradient(back, mask, gradient) : gradient);
                     });
}

Linear::Linear(Parameters& parameters, const std::string& name, std::int64_t in, std::int64_t out,
               const LinearOptions& options)
    : activation_(options.activation) {
  const Initializer initializer = uniform_within(1 / std::sqrt(static_cast<double>(in)));
  weight_ = parameters.add(name + ".weight", {out, in}, initializer);
  if (options.bias) bias_ = parameters.add(name + ".bias", {out}, initializer);
}

Value Linear::operator()(Tape& tape, const Value& input) const {
  return linear(tape, input, weight_, bias_, activation_);
}

}  // namespace millrace
