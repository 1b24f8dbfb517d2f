#include <utility>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/models/functions/parts.hpp>

namespace millrace {
namespace {

using detail::record_unary;
using detail::take_like;

Value apply_unary(const char* name, Tape& tape, const Value& input, ops::UnaryFunction function) {
  detail::require_real(name, tape, input);
  const Tensor output = take_like(tape, input.tensor);
  tape.stream().run(ops::Unary{input.tensor, output, function});
  const Tensor saved = function.saves_output() ? output : input.tensor;
  return record_unary(tape, output, input, [saved, function](Tape& back, const Tensor& gradient) {
    Tensor result = take_like(back, gradient);
    back.stream().run(ops::UnaryGradient{saved, gradient, result, function});
    return result;
  });
}

}  // namespace

Value cast(Tape& tape, const Value& input, DType type) {
  if (input.tensor.type == type) return input;
  Tensor output = tape.take(input.tensor.shape, type);
  tape.stream().run(ops::Convert{input.tensor, output});
  tape.mix_batch(input.tensor, output);
  return record_unary(tape, std::move(output), input,
                      [from = input.tensor.type](Tape& back, const Tensor& gradient) {
                        Tensor converted = back.take(gradient.shape, from);
                        back.stream().run(ops::Convert{gradient, converted});
                        return converted;
                      });
}

Value value_of(Tape& tape, Parameter parameter) {
  if (!parameter) throw Error("value_of: got no parameter");
  return tape.record(Tensor(tape.weights(parameter), nullptr), {}, {parameter},
                     [parameter](Tape& back, const Tensor& gradient) {
                       const auto [values, accumulate] = back.gradient_of(parameter);
                       if (!accumulate) return back.stream().run(ops::Convert{gradient, values});
                       const Tensor term = take_like(back, values);
                       back.stream().run(ops::Convert{gradient, term});
                       back.stream().run(ops::Add{values, term, values});
                     });
}

Value full(Tape& tape, const Shape& shape, float value) {
  Tensor output = tape.take(shape, shape.rank() == 0 ? DType::f32 : tape.real());
  tape.stream().run(ops::Zero{output});
  if (value != 0) tape.stream().run(ops::Convert{output, output, 1, value});
  return {std::move(output)};
}

Value scale(Tape& tape, const Value& input, float factor, float shift) {
  detail::require_real("scale", tape, input);
  return record_unary(tape, detail::scaled_by(tape, input.tensor, factor, shift), input,
                      [factor](Tape& back, const Tensor& gradient) {
                        return detail::scaled_by(back, gradient, factor);
                      });
}

Value abs(Tape& tape, const Value& input) {
  return apply_unary("abs", tape, input, {ops::UnaryFunction::abs});
}

Value clamp(Tape& tape, const Value& input, float least, float most) {
  return apply_unary("clamp", tape, input, {ops::UnaryFunction::clamp, least, most});
}

Value pow(Tape& tape, const Value& input, float exponent) {
  return apply_unary("pow", tape, input, {ops::UnaryFunction::pow, exponent});
}

Value sqrt(Tape& tape, const Value& input) {
  return apply_unary("sqrt", tape, input, {ops::UnaryFunction::sqrt});
}

Value rsqrt(Tape& tape, const Value& input) {
  return apply_unary("rsqrt", tape, input, {ops::UnaryFunction::rsqrt});
}

Value exp(Tape& tape, const Value& input) {
  return apply_unary("exp", tape, input, {ops::UnaryFunction::exp});
}

Value log(Tape& tape, const Value& input) {
  return apply_unary("log", tape, input, {ops::UnaryFunction::log});
}

Value sin(Tape& tape, const Value& input) {
  return apply_unary("sin", tape, input, {ops::UnaryFunction::sin});
}

Value cos(Tape& tape, const Value& input) {
  return apply_unary("cos", tape, input, {ops::UnaryFunction::cos});
}

Value leaky_relu(Tape& tape, const Value& input, float slope) {
  return apply_unary("leaky_relu", tape, input, {ops::UnaryFunction::leaky_relu, slope});
}

Value sigmoid(Tape& tape, const Value& input) {
  return apply_unary("sigmoid", tape, input, {ops::UnaryFunction::sigmoid});
}

Value tanh(Tape& tape, const Value& input) {
  return apply_unary("tanh", tape, input, {ops::UnaryFunction::tanh});
}

Value softplus(Tape& tape, const Value& input) {
  return apply_unary("softplus", tape, input, {ops::UnaryFunction::softplus});
}

Value silu(Tape& tape, const Value& input) {
  return apply_unary("silu", tape, input, {ops::UnaryFunction::silu});
}

Value gelu(Tape& tape, const Value& input) {
  return apply_unary("gelu", tape, input, {ops::UnaryFunction::gelu});
}

}  // namespace millrace
