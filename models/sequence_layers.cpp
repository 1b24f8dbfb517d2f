#include <memory>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/models/detail/layer_parts.hpp>
#include <millrace/models/sequence_layers.hpp>

namespace millrace {
namespace {

using detail::as_matrix;
using detail::fused_dropout;
using detail::take_like;

Tensor dropped(Tape& tape, const ops::FusedDropout& dropout, const Tensor& values) {
  if (dropout.probability == 0) return values;
  Tensor result = take_like(tape, values);
  tape.stream().run(ops::Dropout{values, result, dropout.keys, dropout.site, dropout.probability});
  return result;
}

/// Where the gradient of trunk + dropout(branch) goes. It holds no tensor of the pass.
struct Terms {
  Terms(const Value& of_trunk, const Branch& of_branch)
      : trunk{.entry = of_trunk.entry},
        branch{.entry = of_branch.parts().value.entry},
        bias(of_branch.parts().bias),
        dropout(of_branch.parts().dropout) {}

  /// Puts their `sum`, which an op has made, on the tape.
  Value record(Tape& tape, Tensor sum, bool sums_bias = true) const {
    const auto backward = [terms = *this, sums_bias](Tape& back, const Tensor& gradient) {
      const Tensor masked = dropped(back, terms.dropout, gradient);
      if (sums_bias) detail::linear_parameter_gradients(back, masked, {}, terms.bias, masked);
      back.add_gradient(terms.trunk, gradient);
      back.add_gradient(terms.branch, masked);
    };
    return tape.record(std::move(sum), {trunk, branch}, {bias}, backward);
  }

  Value trunk, branch;
  Parameter bias;
  ops::FusedDropout dropout;
};

Tensor sum_of(Tape& tape, const Value& trunk, const Branch& branch) {
  Tensor sum = take_like(tape, trunk.tensor);
  tape.stream().run(ops::Add{
      trunk.tensor, dropped(tape, branch.parts().dropout, branch.parts().value.tensor), sum});
  return sum;
}

}  // namespace

Value Branch::value(Tape& tape) const {
  return Terms({}, *this).record(tape, dropped(tape, parts_.dropout, parts_.value.tensor));
}

Value add_branch(Tape& tape, const Value& trunk, const Branch& branch) {
  return Terms(trunk, branch).record(tape, sum_of(tape, trunk, branch));
}

Branch add_branch_ahead(Tape& tape, Value& trunk, const Branch& branch) {
  trunk = Terms(trunk, branch).record(tape, sum_of(tape, trunk, branch), false);
  return Branch(
      detail::BranchParts{.bias = branch.parts().bias, .dropout = branch.parts().dropout});
}

Branch run_blocks(Tape& tape, Value& trunk, int layers, bool recompute,
                  const BlockFunction& block) {
  Branch branch;
  for (int layer = 0; layer < layers; ++layer) {
    if (recompute && tape.is_training()) {
      const auto next = std::make_shared<Branch>();  // The segment outlives this call.
      trunk = tape.recompute(trunk, [block, layer, branch, next](Tape& on, Value x) {
        *next = add_branch_ahead(on, x, block(on, layer, x, branch));
        return x;
      });
      branch = *next;
    } else {
      branch = block(tape, layer, trunk, std::move(branch));
    }
  }
  return branch;
}

Embedding::Embedding(Parameters& parameters, const std::string& tokens,
                     const std::string& positions, const EmbeddingOptions& options)
    : options_(options) {
  const Initializer initializer = normal_with(options.deviation);
  table_ = parameters.add(tokens + ".weight", {options.tokens, options.width}, initializer,
                          ParameterKind::vocabulary);
  if (options.context == 0) return;
  positions_ = parameters.add(positions + ".weight", {options.context, options.width}, initializer,
                              ParameterKind::embedding);
}

Value Embedding::operator()(Tape& tape, const Value& ids, std::int64_t first_position) const {
  const Shape& shape = ids.tensor.shape;
  if (shape.rank() != 2 || ids.tensor.type != DType::i32) {
    throw Error("embedding: needs i32 ids [samples, length], not " + to_string(ids.tensor));
  }
  if (first_position != 0 && tape.is_training()) {
    throw Error("embedding: a training pass must start at position 0");
  }
  if (positions_ && first_position + shape[1] > options_.context) {
    throw InputError(fmt::format("{} tokens do not fit the model's context of {}; use fewer",
                                 first_position + shape[1], options_.context));
  }
  // Without the rows that pad the table, an id past the vocabulary finds none.
  const auto unpadded = [tokens = options_.tokens](const TensorView& table) {
    return table ? table.rows(0, tokens) : table;
  };
  const Tensor output = tape.take({shape[0], shape[1], options_.width}, tape.real());
  tape.stream().run(ops::Embedding{ids.tensor, unpadded(tape.weights(table_)),
                                   tape.weights(positions_), output, first_position});
  const auto backward = [layer = *this, ids, unpadded](Tape& back, const Tensor& gradient) {
    const Tape::ParameterGradient table = back.gradient_of(layer.table_);
    const Tape::ParameterGradient positions = back.gradient_of(layer.positions_);
    back.stream().run(ops::EmbeddingGradient{ids.tensor, gradient, unpadded(table.values),
                                             positions.values, table.accumulate,
                                             positions.accumulate});
  };
  return tape.record(output, {}, {table_, positions_}, backward);
}

Value Embedding::logits(Tape& tape, const Value& input) const {
  return linear(tape, input, table_);
}

RowNorm::RowNorm(Parameters& parameters, const std::string& name, std::int64_t width, float epsilon,
                 ops::Norm kind)
    : scale_(parameters.add(name + ".weight", {width}, filled_with(1))),
      epsilon_(epsilon),
      kind_(kind) {
  if (kind == ops::Norm::layer) bias_ = parameters.add(name + ".bias", {width}, filled_with(0));
}

Value RowNorm::operator()(Tape& tape, const Value& input) const {
  Value trunk = input;
  return after_adding(tape, trunk, {});
}

Value RowNorm::after_adding(Tape& tape, Value& trunk, const Branch& branch) const {
  const TensorView input = as_matrix(trunk.tensor);
  const auto take_statistic = [&] {
    return tape.is_training() ? tape.take({input.shape[0]}, DType::f32) : Tensor{};
  };
  const Tensor sum = branch.parts().value.tensor ? take_like(tape, trunk.tensor) : Tensor{};
  const Tensor output = take_like(tape, trunk.tensor);
  const Tensor mean = kind_ == ops::Norm::layer ? take_statistic() : Tensor{};
  const Tensor inverse_deviation = take_statistic();
  tape.stream().run(ops::LayerNorm{input, as_matrix(branch.parts().value.tensor), as_matrix(sum),
                                   tape.wide_weights(scale_), tape.wide_weights(bias_),
                                   as_matrix(output), mean, inverse_deviation, epsilon_,
                                   sum ? branch.parts().dropout : ops::FusedDropout{}, kind_});
  const Terms terms(trunk, branch);
  if (sum) trunk = terms.record(tape, sum);

  // It takes over what the sum has been handed, and so leaves the sum's own backward nothing to do.
  const auto backward = [layer = *this, trunk, terms, mean, inverse_deviation](
                            Tape& back, const Tensor& gradient) {
    const Tape::ParameterGradient scale = back.gradient_of(layer.scale_);
    const Tape::ParameterGradient bias = back.gradient_of(layer.bias_);
    const Tape::ParameterGradient branch_bias = back.gradient_of(terms.bias);
    const Tensor so_far = back.withdraw_gradient(trunk);
    const Tensor of_trunk = take_like(back, trunk.tensor);
    const Tensor masked = terms.dropout.probability > 0 ? take_like(back, trunk.tensor) : Tensor{};
    back.stream().run(ops::LayerNormGradient{.output_gradient = as_matrix(gradient),
                                             .input = as_matrix(trunk.tensor),
                                             .scale = back.wide_weights(layer.scale_),
                                             .mean = mean,
                                             .inverse_deviation = inverse_deviation,
                                             .sum_gradient = as_matrix(so_far),
                                             .input_gradient = as_matrix(of_trunk),
                                             .scale_gradient = scale.values,
                                             .bias_gradient = bias.values,
                                             .accumulate = scale.accumulate || bias.accumulate,
                                             .dropout = terms.dropout,
                                             .residual_gradient = as_matrix(masked),
                                             .residual_bias_gradient = branch_bias.values,
                                             .accumulate_residual_bias = branch_bias.accumulate,
                                             .kind = layer.kind_});
    back.add_gradient(terms.trunk, of_trunk);
    back.add_gradient(terms.branch, masked ? masked : of_trunk);
  };
  return tape.record(output, {trunk}, {scale_, bias_}, backward);
}

Projection::Projection(Parameters& parameters, const std::string& name, std::int64_t in,
                       std::int64_t out, const ProjectionOptions& options)
    : weight_(parameters.add(name + ".weight", {out, in}, normal_with(options.deviation))) {
  if (options.bias) bias_ = parameters.add(name + ".bias", {out}, filled_with(0));
}

Projection::Projection(Parameters& parameters, const std::string& name, std::int64_t in,
                       std::int64_t out, double deviation)
    : weight_(parameters.add(name + ".weight", {in, out}, normal_with(deviation),
                             ParameterKind::transposed)),
      bias_(parameters.add(name + ".bias", {out}, filled_with(0))) {}

Value Projection::operator()(Tape& tape, const Value& input) const {
  return linear(tape, input, weight_, bias_);
}

Branch Projection::branch(Tape& tape, const Value& input, float dropout) const {
  const auto backward = [input, weight = weight_](Tape& back, const Tensor& gradient) {
    detail::linear_gradients(back, input, weight, {}, gradient);
  };
  Tensor output = detail::linear_output(tape, input.tensor, weight_, bias_);
  return Branch(detail::BranchParts{tape.record(std::move(output), {input}, {weight_}, backward),
                                    bias_, fused_dropout(tape, dropout)});
}

Branch Projection::through_gelu(Tape& tape, const Value& input, const Projection& next,
                                float dropout, ops::Gelu form) const {
  detail::require_pass_type("linear", tape, input.tensor);
  const TensorView weight = tape.weights(weight_);
  const Tensor activated = tape.take(input.tensor.shape.with(-1, weight.shape[0]), tape.real());
  const bool goes_back =
      tape.is_training() && (input.wants_gradient() || tape.learns(weight_) || tape.learns(bias_));
  const Tensor before_gelu = goes_back ? take_like(tape, activated) : Tensor{};
  tape.stream().run(ops::LinearGelu{as_matrix(input.tensor), weight, tape.weights(bias_),
                                    as_matrix(activated), as_matrix(before_gelu), form});
  // The gradient that it gets has been through GELU already.
  const Value hidden =
      tape.record(activated, {input}, {weight_, bias_},
                  [layer = *this, input](Tape& back, const Tensor& gradient) {
                    detail::linear_gradients(back, input, layer.weight_, layer.bias_, gradient);
                  });

  const auto backward = [next, hidden, before_gelu, form](Tape& back, const Tensor& gradient) {
    detail::linear_parameter_gradients(back, hidden.tensor, next.weight_, {}, gradient);
    if (!hidden.wants_gradient()) return;
    Tensor hidden_gradient = take_like(back, hidden.tensor);
    back.stream().run(ops::LinearInputGeluGradient{as_matrix(gradient), back.weights(next.weight_),
                                                   as_matrix(hidden_gradient),
                                                   as_matrix(before_gelu), form});
    back.add_gradient(hidden, std::move(hidden_gradient));
  };
  Tensor output = detail::linear_output(tape, activated, next.weight_, next.bias_);
  return Branch(
      detail::BranchParts{tape.record(std::move(output), {hidden}, {next.weight_}, backward),
                          next.bias_, fused_dropout(tape, dropout)});
}

Branch Projection::through_gate(Tape& tape, const Value& input, const Projection& next,
                                float dropout) const {
  const Value halves = (*this)(tape, input);
  const Shape shape = halves.tensor.shape.with(-1, halves.tensor.shape[-1] / 2);
  const Tensor gated = tape.take(shape, tape.real());
  tape.stream().run(ops::Gate{as_matrix(halves.tensor), as_matrix(gated)});

  // The gated values are not kept: they are made again, over their gradient.
  const auto backward = [next, halves, shape](Tape& back, const Tensor& gradient) {
    const Tensor hidden = back.take(shape, back.real());
    const ops::Gate gate{as_matrix(halves.tensor), as_matrix(hidden)};
    if (halves.wants_gradient()) {
      Tensor of_halves = take_like(back, halves.tensor);
      back.stream().run(
          ops::LinearInputGradient{as_matrix(gradient), back.weights(next.weight_), gate.output});
      back.stream().run(ops::GateGradient{gate, gate.output, as_matrix(of_halves)});
      back.add_gradient(halves, std::move(of_halves));
    } else {
      back.stream().run(gate);
    }
    detail::linear_parameter_gradients(back, hidden, next.weight_, {}, gradient);
  };
  Tensor output = detail::linear_output(tape, gated, next.weight_, next.bias_);
  return Branch(
      detail::BranchParts{tape.record(std::move(output), {halves}, {next.weight_}, backward),
                          next.bias_, fused_dropout(tape, dropout)});
}

}  // namespace millrace
