#pragma once

// The checks of the ops in sequence_ops.hpp.

#include <cmath>
#include <string>

#include <millrace/devices/any_op.hpp>
#include <millrace/devices/backend/op_check.hpp>

namespace millrace::backend {

/// A real tensor with the axes that `axes` names.
inline void check_axes(const OpCheck& check, Operand tensor, int rank, const char* axes) {
  check.real(tensor);
  if (tensor.view.shape.rank() != rank) check.refuse(tensor, axes);
  check.aligned(tensor);
}

/// A real tensor of the type of `basis`.
inline void check_real_as(const OpCheck& check, Operand tensor, const Shape& shape,
                          const Operand& basis) {
  check.is(tensor, basis.view.type, shape, &basis);
  check.aligned(tensor);
}

inline void check_embedded(const OpCheck& check, const TensorView& ids, const Operand& embedded) {
  check_axes(check, embedded, 3, "[samples, length, width]");
  const Shape& shape = embedded.view.shape;
  check.is({"ids", ids}, DType::i32, {shape[0], shape[1]}, &embedded);
}

inline void check_table(const OpCheck& check, Operand table, DType type, const Operand& embedded) {
  check.real_matrix(table);
  check.is(table, type, {table.view.shape[0], embedded.view.shape[2]}, &embedded);
}

inline void check_context(const OpCheck& check, std::int64_t first, std::int64_t length,
                          std::int64_t context) {
  if (first < 0 || first > context - length) {
    check.refuse(std::to_string(length) + " tokens from position " + std::to_string(first) +
                 " on do not fit a context of " + std::to_string(context));
  }
}

/// `paired` is the tensor that must be there for a dropout of `rows`.
inline void check_row_dropout(const OpCheck& check, const ops::FusedDropout& dropout,
                              const Operand& rows, const Operand& paired) {
  check.dropout_probability(dropout.probability);
  if (dropout.probability == 0) return;
  check_real_as(check, paired, rows.view.shape, rows);
  const Operand keys{"dropout.keys", dropout.keys};
  check.present(keys);
  check.is(keys, DType::i64, {dropout.keys.elements()});
  if (rows.view.shape[0] % dropout.keys.elements() != 0) {
    check.refuse(keys, "one key for each sample, with as many rows in each");
  }
}

/// Both tensors have `rank` axes, and end with the heads and the head size.
inline void check_heads(const OpCheck& check, const Operand& projections, const Operand& output,
                        int rank, const char* axes) {
  check_axes(check, projections, rank, axes);
  check_axes(check, output, rank, "like the projections, with only the queries' heads");
  const std::int64_t heads = output.view.shape[-2];
  check_real_as(check, output, projections.view.shape.with(-2, heads), projections);
  const std::int64_t rest = projections.view.shape[-2] - heads;
  if (rest < 2 || rest % 2 != 0 || heads % (rest / 2) != 0)
    check.refuse(projections, axes, &output);
}

/// Returns the shape of the output.
inline Shape check_attention(const OpCheck& check, const ops::Attention& op) {
  const Operand projections{"projections", op.projections};
  check_heads(check, projections, {"output", op.output}, 4,
              "[samples, length, heads + 2 * key_heads, head_size], where key_heads divides heads");
  const Shape& shape = op.output.shape;
  check.none_or({"log_sums", op.log_sums}, DType::f32, {shape[0], shape[2], shape[1]},
                &projections);
  check.dropout_probability(op.dropout.probability);
  if (op.dropout.probability > 0) {
    check.is({"dropout.keys", op.dropout.keys}, DType::i64, {shape[0]}, &projections);
  }
  return op.output.shape;
}

inline void validate(const OpCheck& check, const ops::Embedding& op) {
  const Operand output{"output", op.output};
  check_embedded(check, op.ids, output);
  check_table(check, {"table", op.table}, op.output.type, output);
  check.aligned({"table", op.table});
  if (op.positions) {
    check_table(check, {"positions", op.positions}, op.output.type, output);
    check.aligned({"positions", op.positions});
    check_context(check, op.first_position, op.ids.shape[1], op.positions.shape[0]);
  }
}

inline void validate(const OpCheck& check, const ops::EmbeddingGradient& op) {
  const Operand gradient{"output_gradient", op.output_gradient};
  check_embedded(check, op.ids, gradient);
  if (op.table_gradient) {
    check_table(check, {"table_gradient", op.table_gradient}, DType::f32, gradient);
  }
  if (op.position_gradient) {
    check_table(check, {"position_gradient", op.position_gradient}, DType::f32, gradient);
    check_context(check, 0, op.ids.shape[1], op.position_gradient.shape[0]);
  }
}

/// For what a layer norm has, in f32, and an RMS norm lacks.
inline void check_unless_rms(const OpCheck& check, ops::Norm kind, const Operand& tensor,
                             std::int64_t count, const Operand& input) {
  if (kind == ops::Norm::layer) return check.is(tensor, DType::f32, {count}, &input);
  if (tensor.view) check.refuse(tensor, "none in an RMS norm");
}

inline void validate(const OpCheck& check, const ops::LayerNorm& op) {
  const Operand input{"input", op.input};
  check_axes(check, input, 2, "[rows, width]");
  const Shape& shape = op.input.shape;
  if (op.residual || op.sum) {
    check_real_as(check, {"residual", op.residual}, shape, input);
    check_real_as(check, {"sum", op.sum}, shape, input);
  }
  check.is({"scale", op.scale}, DType::f32, {shape[1]}, &input);
  check_unless_rms(check, op.kind, {"bias", op.bias}, shape[1], input);
  check_real_as(check, {"output", op.output}, shape, input);
  if (op.mean || op.inverse_deviation) {
    check_unless_rms(check, op.kind, {"mean", op.mean}, shape[0], input);
    check.is({"inverse_deviation", op.inverse_deviation}, DType::f32, {shape[0]}, &input);
  }
  if (!std::isnormal(op.epsilon) || op.epsilon < 0) check.refuse("epsilon must be above 0");
  check_row_dropout(check, op.dropout, input, {"residual", op.residual});
}

inline void validate(const OpCheck& check, const ops::LayerNormGradient& op) {
  const Operand input{"input", op.input};
  check_axes(check, input, 2, "[rows, width]");
  const Shape& shape = op.input.shape;
  check_real_as(check, {"output_gradient", op.output_gradient}, shape, input);
  check.is({"scale", op.scale}, DType::f32, {shape[1]}, &input);
  check_unless_rms(check, op.kind, {"mean", op.mean}, shape[0], input);
  check.is({"inverse_deviation", op.inverse_deviation}, DType::f32, {shape[0]}, &input);
  if (op.sum_gradient) check_real_as(check, {"sum_gradient", op.sum_gradient}, shape, input);
  check_real_as(check, {"input_gradient", op.input_gradient}, shape, input);
  check.none_or({"scale_gradient", op.scale_gradient}, DType::f32, {shape[1]}, &input);
  if (op.bias_gradient) {
    check_unless_rms(check, op.kind, {"bias_gradient", op.bias_gradient}, shape[1], input);
  }
  const Operand residual{"residual_gradient", op.residual_gradient};
  check_row_dropout(check, op.dropout, input, residual);
  if (op.residual_gradient && op.dropout.probability == 0) {
    check.refuse(residual, "none without dropout");
  }
  check.none_or({"residual_bias_gradient", op.residual_bias_gradient}, DType::f32, {shape[1]},
                &input);
}

inline void validate(const OpCheck& check, const ops::LinearGelu& op) {
  const Operand input{"input", op.input};
  const Operand weight{"weight", op.weight};
  check_axes(check, input, 2, "[rows, in]");
  check_axes(check, weight, 2, "[out, in]");
  const Shape result{op.input.shape[0], op.weight.shape[0]};
  check_real_as(check, weight, {result[1], op.input.shape[1]}, input);
  if (op.bias) check_real_as(check, {"bias", op.bias}, {result[1]}, weight);
  check_real_as(check, {"output", op.output}, result, input);
  if (op.before_gelu) check_real_as(check, {"before_gelu", op.before_gelu}, result, input);
}

inline void validate(const OpCheck& check, const ops::LinearInputGeluGradient& op) {
  const Operand gradient{"output_gradient", op.output_gradient};
  const Operand weight{"weight", op.weight};
  check_axes(check, gradient, 2, "[rows, out]");
  check_axes(check, weight, 2, "[out, in]");
  const Shape result{gradient.view.shape[0], op.weight.shape[1]};
  check_real_as(check, weight, {gradient.view.shape[1], result[1]}, gradient);
  check_real_as(check, {"input_gradient", op.input_gradient}, result, gradient);
  check_real_as(check, {"before_gelu", op.before_gelu}, result, gradient);
}

inline void validate(const OpCheck& check, const ops::Gate& op) {
  const Operand input{"input", op.input};
  constexpr const char* axes = "[rows, 2 * width]";
  check_axes(check, input, 2, axes);
  const Shape& shape = op.input.shape;
  if (shape[1] % 2 != 0) check.refuse(input, axes);
  check_real_as(check, {"output", op.output}, {shape[0], shape[1] / 2}, input);
}

inline void validate(const OpCheck& check, const ops::GateGradient& op) {
  const Operand input{"input", op.forward.input};
  validate(check, op.forward);
  check_real_as(check, {"output_gradient", op.output_gradient}, op.forward.output.shape, input);
  check_real_as(check, {"input_gradient", op.input_gradient}, input.view.shape, input);
}

inline void validate(const OpCheck& check, const ops::Rotary& op) {
  const Operand input{"input", op.input};
  check_axes(check, input, 4, "[samples, length, heads, head_size]");
  const Shape& shape = op.input.shape;
  if (shape[3] % 2 != 0 || shape[3] > 2 * ops::Rotary::most_pairs) {
    check.refuse(input,
                 "of an even head size up to " + std::to_string(2 * ops::Rotary::most_pairs));
  }
  check_real_as(check, {"output", op.output}, shape, input);
  if (op.turned < 1 || op.turned > shape[2]) check.refuse("turned must count some of the heads");
  // Past this, f32 has no whole numbers left.
  check_context(check, op.first_position, shape[1], std::int64_t{1} << 24U);
  const auto is_positive = [](double value) { return std::isnormal(value) && value > 0; };
  const auto& [factor, low, high, context] = op.scaling;
  if (!is_positive(op.base) || !is_positive(factor)) {
    check.refuse("the base and the scaling's factor must be above 0");
  }
  if (context < 0 || (context > 0 && !(is_positive(low) && is_positive(high - low)))) {
    check.refuse("Llama 3's scaling needs a context, and 0 < the low factor < the high factor");
  }
}

inline void validate(const OpCheck& check, const ops::Attention& op) {
  check_attention(check, op);
}

inline void validate(const OpCheck& check, const ops::AttentionGradient& op) {
  const Operand projections{"projections", op.forward.projections};
  const Shape output = check_attention(check, op.forward);
  check.present({"log_sums", op.forward.log_sums});
  check_real_as(check, {"output_gradient", op.output_gradient}, output, projections);
  check_real_as(check, {"projection_gradient", op.projection_gradient}, projections.view.shape,
                projections);
}

inline void validate(const OpCheck& check, const ops::CachedAttention& op) {
  const Operand projections{"projections", op.projections};
  const Operand cache{"cache", op.cache};
  check_heads(check, projections, {"output", op.output}, 3,
              "[length, heads + 2 * key_heads, head_size], where key_heads divides heads");
  const Shape& shape = op.projections.shape;
  check_axes(check, cache, 4, "[2, key_heads, context, head_size]");
  const std::int64_t context = op.cache.shape[2];
  check_real_as(check, cache, {2, (shape[1] - op.output.shape[1]) / 2, context, shape[2]},
                projections);
  check_context(check, op.position, shape[0], context);
}

}  // namespace millrace::backend
