#include <cmath>
#include <limits>

#include <millrace/devices/cpu/sequences/loops.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "millrace/devices/cpu/sequences/loops.cpp"
#include <hwy/foreach_target.h>
// These follow foreach_target.h, which compiles this file once for each instruction set.
#include <hwy/highway.h>

#include <millrace/devices/cpu/activations-inl.hpp>
#include <millrace/devices/cpu/exponential-inl.hpp>
#include <millrace/devices/cpu/vectors-inl.hpp>

HWY_BEFORE_NAMESPACE();
namespace millrace::cpu::HWY_NAMESPACE {
namespace {

// GELU's tanh form is x * sigmoid(gelu_linear * x + gelu_cubic * x^3).
constexpr float gelu_linear = 1.59576912F;  // 2 sqrt(2 / pi)
constexpr float gelu_cubic = gelu_linear * 0.044715F;

HWY_INLINE Vector gelu_gate(Vector x) {
  const Vector slope = hn::MulAdd(hn::Mul(x, x), splat(-gelu_cubic), splat(-gelu_linear));
  const Vector power = exponential(hn::Min(hn::Mul(x, slope), splat(89)));
  return hn::Div(splat(1), hn::Add(splat(1), power));
}

HWY_INLINE Vector tanh_gelu_slope(Vector x) {
  const Vector gate = gelu_gate(x);
  const Vector inner = hn::MulAdd(hn::Mul(x, x), splat(3 * gelu_cubic), splat(gelu_linear));
  return hn::MulAdd(hn::Mul(x, hn::NegMulAdd(gate, gate, gate)), inner, gate);
}

void gelu_run(ops::Gelu form, const float* input, std::int64_t count, float* output) {
  for_pieces(count, [&](auto piece) MILLRACE_INLINED {
    const Vector x = piece.load(input);
    piece.store(form == ops::Gelu::exact ? exact_gelu(x) : hn::Mul(x, gelu_gate(x)), output);
  });
}

void gelu_gradient_run(ops::Gelu form, const float* input, std::int64_t count, float* gradient) {
  for_pieces(count, [&](auto piece) MILLRACE_INLINED {
    const Vector x = piece.load(input);
    const Vector slope = form == ops::Gelu::exact ? exact_gelu_slope(x) : tanh_gelu_slope(x);
    piece.store(hn::Mul(piece.load(gradient), slope), gradient);
  });
}

void gate_run(const float* input, std::int64_t width, float* output) {
  for_pieces(width, [&](auto piece) MILLRACE_INLINED {
    const Vector x = piece.load(input);
    piece.store(hn::Mul(hn::Mul(x, sigmoid_of(x)), piece.load(input + width)), output);
  });
}

void gate_gradient_run(const float* input, const float* gradient, std::int64_t width, float* result,
                       float* output) {
  for_pieces(width, [&](auto piece) MILLRACE_INLINED {
    const Vector x = piece.load(input);
    const Vector up = piece.load(input + width);
    const Vector given = piece.load(gradient);
    const Vector silu = hn::Mul(x, sigmoid_of(x));
    piece.store(hn::Mul(hn::Mul(given, up), silu_slope(x)), result);
    piece.store(hn::Mul(given, silu), result + width);
    piece.store(hn::Mul(silu, up), output);
  });
}

void turn_run(const loops::Angles angles, const float* input, std::int64_t heads, float* output) {
  const std::int64_t half = angles.count;
  for (std::int64_t head = 0; head < heads; ++head, input += 2 * half, output += 2 * half) {
    for_pieces(half, [&](auto piece) MILLRACE_INLINED {
      const Vector x = piece.load(input);
      const Vector y = piece.load(input + half);
      const Vector cosine = piece.load(angles.cosines);
      const Vector sine = piece.load(angles.sines);
      piece.store(hn::NegMulAdd(y, sine, hn::Mul(x, cosine)), output);
      piece.store(hn::MulAdd(x, sine, hn::Mul(y, cosine)), output + half);
    });
  }
}

loops::RowMoments layer_norm_run(const float* input, std::int64_t width, const float* scale,
                                 const float* bias, float epsilon, float* output) {
  const auto count = static_cast<float>(width);
  RowSum sum;
  if (bias != nullptr) {
    for_pieces(width, [&](auto piece) MILLRACE_INLINED { sum.add(piece, piece.load(input)); });
  }
  const float mean = sum.total() / count;
  RowSum squares;
  for_pieces(width, [&](auto piece) MILLRACE_INLINED {
    const Vector centred = piece.or_else(hn::Sub(piece.load(input), splat(mean)), 0);
    squares.add_product(piece, centred, centred);
  });
  const float inverse = 1 / std::sqrt((squares.total() / count) + epsilon);
  for_pieces(width, [&](auto piece) MILLRACE_INLINED {
    const Vector normal = hn::Mul(hn::Sub(piece.load(input), splat(mean)), splat(inverse));
    const Vector shift = bias != nullptr ? piece.load(bias) : splat(0);
    piece.store(hn::MulAdd(normal, piece.load(scale), shift), output);
  });
  return {mean, inverse};
}

void layer_norm_gradient_run(const loops::NormRow row, std::int64_t width) {
  const Vector inverse = splat(row.moments.inverse_deviation);
  const auto normal_at = [&](auto piece) MILLRACE_INLINED {
    return hn::Mul(hn::Sub(piece.load(row.input), splat(row.moments.mean)), inverse);
  };
  RowSum sum;
  RowSum product_sum;
  for_pieces(width, [&](auto piece) MILLRACE_INLINED {
    const Vector gradient = piece.load(row.output_gradient);
    const Vector normal = normal_at(piece);
    piece.store(hn::MulAdd(gradient, normal, piece.load(row.scale_sums)), row.scale_sums);
    const Vector scaled = hn::Mul(gradient, piece.load(row.scale));
    product_sum.add_product(piece, scaled, normal);
    if (row.bias_sums == nullptr) return;
    piece.store(hn::Add(gradient, piece.load(row.bias_sums)), row.bias_sums);
    sum.add(piece, scaled);
  });
  const Vector mean = splat(sum.total() / static_cast<float>(width));
  const Vector slope = splat(product_sum.total() / static_cast<float>(width));
  for_pieces(width, [&](auto piece) MILLRACE_INLINED {
    const Vector scaled = hn::Mul(piece.load(row.output_gradient), piece.load(row.scale));
    const Vector rest = hn::NegMulAdd(normal_at(piece), slope, hn::Sub(scaled, mean));
    const Vector passed = row.sum_gradient != nullptr ? piece.load(row.sum_gradient) : splat(0);
    piece.store(hn::MulAdd(rest, inverse, passed), row.input_gradient);
  });
}

/// Fills up the last vector of seen scores with minus infinity, and returns where it ends.
HWY_INLINE std::int64_t mask_scores(float* scores, std::int64_t seen) {
  const Piece<true> last{(seen - 1) / lanes * lanes};
  const auto kept = hn::FirstN(floats, seen - last.index);
  last.store(
      hn::IfThenElse(kept, last.load(scores), splat(-std::numeric_limits<float>::infinity())),
      scores);
  return last.index + lanes;
}

HWY_INLINE void zero_scores(float* scores, std::int64_t first, std::int64_t end) {
  for (Piece<true> piece{first}; piece.index < end; piece.index += lanes)
    piece.store(splat(0), scores);
}

loops::ScoreSums weigh_scores_run(float* scores, loops::ScoreSpan span, float scale) {
  const std::int64_t end = mask_scores(scores, span.seen);
  const float largest = largest_of(scores, end);
  RowSum sum;
  for (Piece<true> piece{0}; piece.index < end; piece.index += lanes) {
    const Vector weights =
        exponential(hn::Mul(hn::Sub(piece.load(scores), splat(largest)), splat(scale)));
    piece.store(weights, scores);
    sum.add(piece, weights);
  }
  zero_scores(scores, end, span.reach);
  return {largest * scale, sum.total()};
}

void score_gradient_run(const loops::ScoreRow row, loops::ScoreSpan span) {
  const Vector scale = splat(row.scale);
  const std::int64_t end = mask_scores(row.scores, span.seen);
  for (Piece<true> piece{0}; piece.index < end; piece.index += lanes) {
    const Vector chance =
        exponential(hn::Sub(hn::Mul(piece.load(row.scores), scale), splat(row.log_sum)));
    const Vector kept = row.mask != nullptr ? piece.load(row.mask) : splat(1);
    const Vector excess = hn::MulSub(piece.load(row.gradient), kept, splat(row.mean_gradient));
    piece.store(hn::Mul(chance, kept), row.scores);
    piece.store(hn::Mul(hn::Mul(chance, scale), excess), row.gradient);
  }
  // The masked probabilities are 0, but what they were multiplied by may be NaN.
  const Piece<true> last{end - lanes};
  const auto seen = hn::FirstN(floats, span.seen - last.index);
  for (float* values : {row.scores, row.gradient}) {
    last.store(hn::IfThenElseZero(seen, last.load(values)), values);
    zero_scores(values, end, span.reach);
  }
}

float dot_run(const float* left, const float* right, std::int64_t count) {
  Vector sum = hn::Zero(floats);
  for_pieces(count, [&](auto piece) MILLRACE_INLINED {
    sum = hn::MulAdd(piece.load(left), piece.load(right), sum);
  });
  return hn::ReduceSum(floats, sum);
}

}  // namespace
}  // namespace millrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace millrace::cpu {

HWY_EXPORT(gelu_run);
HWY_EXPORT(gelu_gradient_run);
HWY_EXPORT(gate_run);
HWY_EXPORT(gate_gradient_run);
HWY_EXPORT(turn_run);
HWY_EXPORT(layer_norm_run);
HWY_EXPORT(layer_norm_gradient_run);
HWY_EXPORT(weigh_scores_run);
HWY_EXPORT(score_gradient_run);
HWY_EXPORT(dot_run);

void loops::gelu(ops::Gelu form, const float* input, std::int64_t count, float* output) {
  HWY_DYNAMIC_DISPATCH(gelu_run)(form, input, count, output);
}

void loops::gelu_gradient(ops::Gelu form, const float* input, std::int64_t count, float* gradient) {
  HWY_DYNAMIC_DISPATCH(gelu_gradient_run)(form, input, count, gradient);
}

void loops::gate(const float* input, std::int64_t width, float* output) {
  HWY_DYNAMIC_DISPATCH(gate_run)(input, width, output);
}

void loops::gate_gradient(const float* input, const float* gradient, std::int64_t width,
                          float* result, float* output) {
  HWY_DYNAMIC_DISPATCH(gate_gradient_run)(input, gradient, width, result, output);
}

void loops::turn(const Angles& angles, const float* input, std::int64_t heads, float* output) {
  HWY_DYNAMIC_DISPATCH(turn_run)(angles, input, heads, output);
}

loops::RowMoments loops::layer_norm(const float* input, std::int64_t width, const float* scale,
                                    const float* bias, float epsilon, float* output) {
  return HWY_DYNAMIC_DISPATCH(layer_norm_run)(input, width, scale, bias, epsilon, output);
}

void loops::layer_norm_gradient(const NormRow& row, std::int64_t width) {
  HWY_DYNAMIC_DISPATCH(layer_norm_gradient_run)(row, width);
}

loops::ScoreSums loops::weigh_scores(float* scores, ScoreSpan span, float scale) {
  return HWY_DYNAMIC_DISPATCH(weigh_scores_run)(scores, span, scale);
}

void loops::score_gradient(const ScoreRow& row, ScoreSpan span) {
  HWY_DYNAMIC_DISPATCH(score_gradient_run)(row, span);
}

float loops::dot(const float* left, const float* right, std::int64_t count) {
  return HWY_DYNAMIC_DISPATCH(dot_run)(left, right, count);
}

}  // namespace millrace::cpu
#endif
