#pragma once

// What the layers' files share.

#include <utility>

#include <millrace/models/tape.hpp>

namespace millrace::detail {

inline Tensor take_like(Tape& tape, const TensorView& other) {
  return tape.take(other.shape, other.type);
}

/// [..., width] as [rows, width]. None stays none.
inline TensorView as_matrix(const TensorView& view) {
  return view ? view.reshaped({view.shape.with(-1, 1).elements(), view.shape[-1]}) : view;
}

/// Records an op of one input, whose gradient is `derive(tape, output_gradient)`.
template <class Derive>
Value record_unary(Tape& tape, Tensor output, const Value& input, const Derive& derive) {
  return tape.record(std::move(output), {input}, {},
                     [entry = input.entry, derive](Tape& back, const Tensor& gradient) {
                       back.add_gradient({.entry = entry}, derive(back, gradient));
                     });
}

/// None outside training.
inline ops::FusedDropout fused_dropout(Tape& tape, float probability) {
  if (!tape.is_training() || probability == 0) return {};
  return {tape.sample_keys(), tape.next_random_site(), probability};
}

/// Throws an `Error` that names the `layer`, unless `input` has the type of the pass.
void require_pass_type(const char* layer, const Tape& tape, const TensorView& input);

Tensor relu_gradient(Tape& tape, const Tensor& output, const Tensor& gradient);

/// A linear layer's forward, which is left for the caller to record.
Tensor linear_output(Tape& tape, const TensorView& input, Parameter weight, Parameter bias,
                     ops::Activation activation = ops::Activation::none);
/// The part of a linear layer's backward that ends in its parameters.
void linear_parameter_gradients(Tape& tape, const TensorView& input, Parameter weight,
                                Parameter bias, const TensorView& output_gradient);
/// All of it.
void linear_gradients(Tape& tape, const Value& input, Parameter weight, Parameter bias,
                      const TensorView& output_gradient);

}  // namespace millrace::detail
