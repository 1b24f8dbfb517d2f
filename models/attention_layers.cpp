#include <tuple>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/models/detail/layer_parts.hpp>
#include <millrace/models/sequence_layers.hpp>

namespace millrace {
namespace {

/// As [samples, length, heads + 2 * key_heads, head_size].
TensorView split_into_heads(const char* layer, const TensorView& projections, std::int64_t heads,
                            std::int64_t key_heads) {
  if (key_heads == 0) key_heads = heads;
  if (heads < 1 || key_heads < 1 || heads % key_heads != 0) {
    throw Error(fmt::format("{}: {} heads cannot share {} key heads equally; choose a divisor",
                            layer, heads, key_heads));
  }
  const Shape& shape = projections.shape;
  const std::int64_t all = heads + (2 * key_heads);
  if (shape.rank() != 3 || shape[2] % all != 0) {
    throw Error(
        fmt::format("{}: {} is not [samples, length, ({} heads + 2 * {} key heads) * head size]",
                    layer, to_string(projections), heads, key_heads));
  }
  return projections.reshaped({shape[0], shape[1], all, shape[2] / all});
}

}  // namespace

Value attention(Tape& tape, const Value& projections, const AttentionOptions& options) {
  const TensorView split =
      split_into_heads("attention", projections.tensor, options.heads, options.key_heads);
  const Shape shape = split.shape.with(2, options.heads);
  const Tensor output = tape.take({shape[0], shape[1], shape[2] * shape[3]}, split.type);
  const Tensor log_sums = projections.wants_gradient()
                              ? tape.take({shape[0], shape[2], shape[1]}, DType::f32)
                              : Tensor{};
  const ops::Attention op{split, output.reshaped(shape), log_sums,
                          detail::fused_dropout(tape, options.dropout), options.causal};
  tape.stream().run(op);
  const auto derive = [op, kept = std::tuple(projections.tensor, output, log_sums)](
                          Tape& back, const Tensor& gradient) {
    Tensor result = detail::take_like(back, std::get<0>(kept));
    back.stream().run(ops::AttentionGradient{op, gradient.reshaped(op.output.shape),
                                             result.reshaped(op.projections.shape)});
    return result;
  };
  return detail::record_unary(tape, output, projections, derive);
}

Value causal_attention(Tape& tape, const Value& projections, int heads, float dropout) {
  return attention(tape, projections, {.heads = heads, .causal = true, .dropout = dropout});
}

Value cached_attention(Tape& tape, const Value& projections, const TensorView& cache,
                       std::int64_t position) {
  const Shape& shape = projections.tensor.shape;
  if (tape.is_training() || shape.rank() != 3 || shape[0] != 1) {
    throw Error("cached_attention: needs one sample, in a pass that does not train");
  }
  if (cache.shape.rank() != 4 || cache.elements() == 0 || shape[2] % cache.shape[3] != 0) {
    throw Error(fmt::format("cached_attention: {} is not [2, key heads, context, head size] for {}",
                            to_string(cache), to_string(projections.tensor)));
  }
  const std::int64_t size = cache.shape[3];
  const std::int64_t heads = (shape[2] / size) - (2 * cache.shape[1]);
  const TensorView split =
      split_into_heads("cached_attention", projections.tensor, heads, cache.shape[1]);
  Tensor output = tape.take(shape.with(2, heads * size), split.type);
  tape.stream().run(ops::CachedAttention{split.reshaped({shape[1], split.shape[2], size}), cache,
                                         output.reshaped({shape[1], heads, size}), position});
  return {std::move(output)};
}

Value rotary(Tape& tape, const Value& projections, const RotaryOptions& options,
             std::int64_t first_position) {
  const auto turn = [options, first_position](Tape& on, const Tensor& values, bool inverse) {
    const TensorView split = split_into_heads("rotary", values, options.heads, options.key_heads);
    Tensor turned = detail::take_like(on, values);
    on.stream().run(ops::Rotary{.input = split,
                                .output = turned.reshaped(split.shape),
                                .turned = (split.shape[2] + options.heads) / 2,
                                .base = options.base,
                                .scaling = options.scaling,
                                .first_position = first_position,
                                .inverse = inverse});
    return turned;
  };
  return detail::record_unary(
      tape, turn(tape, projections.tensor, false), projections,
      [turn](Tape& back, const Tensor& gradient) { return turn(back, gradient, true); });
}

}  // namespace millrace
