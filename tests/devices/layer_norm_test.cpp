#include <cmath>

#include "devices/support/model_shapes.hpp"
#include "devices/support/repeated_batch.hpp"

namespace millrace::testing {
namespace {

/// A layer norm or an RMS norm by plain f64 loops.
struct PlainLayerNorm {
  PlainLayerNorm(const Values& input, std::int64_t width, ops::Norm kind = ops::Norm::layer)
      : width(width),
        centres(kind == ops::Norm::layer),
        scale(dense_values(width, 7)),
        bias(centres ? dense_values(width, 8) : Values(width)) {
    const auto count = static_cast<double>(width);
    for (auto row = input.begin(); row != input.end(); row += width) {
      double centre = 0;
      double variance = 0;
      for (std::int64_t i = 0; centres && i < width; ++i) centre += row[i] / count;
      for (std::int64_t i = 0; i < width; ++i) variance += std::pow(row[i] - centre, 2) / count;
      mean.push_back(centre);
      inverse.push_back(1 / std::sqrt(variance + 1e-5));
      for (std::int64_t i = 0; i < width; ++i) {
        normal.push_back((row[i] - centre) * inverse.back());
        output.push_back((normal.back() * scale[i]) + bias[i]);
      }
    }
  }

  Values input_gradient(const Values& gradient) const {
    const auto count = static_cast<double>(width);
    Values result;
    for (std::int64_t at = 0; at < std::ssize(gradient); at += width) {
      double sum = 0;
      double product = 0;
      for (std::int64_t i = 0; i < width; ++i) {
        if (centres) sum += gradient[at + i] * scale[i];
        product += gradient[at + i] * scale[i] * normal[at + i];
      }
      for (std::int64_t i = 0; i < width; ++i) {
        const double shared = (sum + (normal[at + i] * product)) / count;
        result.push_back(((gradient[at + i] * scale[i]) - shared) * inverse[at / width]);
      }
    }
    return result;
  }

  std::int64_t width;
  bool centres;
  Values scale, bias, mean, inverse, normal, output;
};

std::vector<Shape> layer_norm_shapes(const Rig& rig) {
  return {{1, 8}, {3, 7}, {5, 64}, {2, 1600}, {67, 12}, {rig.many() / 1031, 1031}};
}

constexpr Tolerance layer_norm_error{.absolute = 3e-6, .relative = 3e-6};

/// After a residual's sum, whose mean is far from 0.
void check_rms_norm(Rig& rig, const RepeatedBatch& batch, const Shape& shape, DType type) {
  INFO(to_string(shape));
  const std::int64_t width = shape[1];
  const std::int64_t count = batch.distinct() * width;
  const Values input = grid_values(count, 1);
  const Values residual(count, 1);
  const Values gradient = grid_values(count, 2);
  const Values passed = grid_values(count, 3);
  const PlainLayerNorm plain(sum_of(input, residual), width, ops::Norm::rms);
  const ops::LayerNorm forward{.input = batch.put(rig, input, shape, type),
                               .residual = batch.put(rig, residual, shape, type),
                               .sum = batch.blank(rig, shape, type),
                               .scale = rig.put(plain.scale),
                               .output = batch.blank(rig, shape, type),
                               .inverse_deviation = rig.blank({shape[0]}, DType::f32),
                               .kind = ops::Norm::rms};
  const ops::LayerNormGradient backward{.output_gradient = batch.put(rig, gradient, shape, type),
                                        .input = forward.sum,
                                        .scale = forward.scale,
                                        .inverse_deviation = forward.inverse_deviation,
                                        .sum_gradient = batch.put(rig, passed, shape, type),
                                        .input_gradient = batch.blank(rig, shape, type),
                                        .scale_gradient = rig.blank({width}, DType::f32),
                                        .kind = ops::Norm::rms};
  rig.run(forward);
  rig.run(backward);
  const Tolerance close = once_rounded(type, layer_norm_error);
  CHECK_BATCH(batch, rig, forward.output, plain.output, close);
  CHECK_BATCH(batch, rig, backward.input_gradient, sum_of(plain.input_gradient(gradient), passed),
              close);
  Values sums(width);
  for (std::int64_t i = 0; i < count; ++i) {
    sums[i % width] += batch.copies()[i / width] * gradient[i] * plain.normal[i];
  }
  // The copies of a row share their errors.
  const double spread = static_cast<double>(shape[0]) / std::sqrt(batch.distinct());
  CHECK_CLOSE(rig.get(backward.scale_gradient), sums, {3e-6 * spread, 3e-6});
}

}  // namespace

TEST_CASE("LayerNorm agrees with plain loops", "[ops][sequences]") {
  FOR_EACH_TYPE();
  const bool adds = GENERATE(false, true);
  for (const Shape& shape : layer_norm_shapes(rig)) {
    INFO(to_string(shape));
    const Values input = rounded(dense_values(shape.elements(), 1), type);
    const Values residual = rounded(dense_values(shape.elements(), 2), type);
    const Values sum = adds ? rounded(sum_of(input, residual), type) : input;
    const PlainLayerNorm plain(sum, shape[1]);
    ops::LayerNorm op{.input = rig.put(input, shape, type),
                      .scale = rig.put(plain.scale),
                      .bias = rig.put(plain.bias),
                      .output = rig.blank(shape, type)};
    if (adds) {
      op.residual = rig.put(residual, shape, type);
      op.sum = rig.blank(shape, type);
      op.mean = rig.blank({shape[0]}, DType::f32);
      op.inverse_deviation = rig.blank({shape[0]}, DType::f32);
    }
    rig.run(op);
    CHECK_CLOSE(rig.get(op.output), plain.output, once_rounded(type, layer_norm_error));
    if (!adds) continue;
    CHECK_CLOSE(rig.get(op.sum), sum);
    CHECK_CLOSE(rig.get(op.mean), plain.mean, layer_norm_error);
    CHECK_CLOSE(rig.get(op.inverse_deviation), plain.inverse, layer_norm_error);
  }
}

TEST_CASE("LayerNorm bears a large mean, and rows of one value", "[ops][sequences]") {
  Rig rig;
  for (const std::int64_t width : {1, 32}) {
    Values input = sum_of(grid_values(width, 1), Values(width, 4096));
    input.resize(2 * width, 3);
    const PlainLayerNorm plain(input, width);
    const TensorView output = rig.blank({2, width}, DType::f32);
    rig.run(ops::LayerNorm{.input = rig.put(input, output.shape, DType::f32),
                           .scale = rig.put(plain.scale),
                           .bias = rig.put(plain.bias),
                           .output = output});
    // f32 holds such a mean to 2^-12, but a variance from the sum of squares not at all.
    CHECK_CLOSE(rig.get(output), plain.output, {0x1p-11});
  }
}

TEST_CASE("LayerNormGradient agrees with plain loops", "[ops][sequences]") {
  FOR_EACH_TYPE();
  const bool adds = GENERATE(false, true);
  for (const Shape& shape : layer_norm_shapes(rig)) {
    INFO(to_string(shape));
    const std::int64_t width = shape[1];
    const Values input = grid_values(shape.elements(), 1);
    const Values gradient = grid_values(shape.elements(), 2);
    const Values passed = adds ? grid_values(shape.elements(), 3) : Values(input.size());
    const PlainLayerNorm plain(input, width);
    Values scale_sums(width, adds ? 1 : 0);
    Values bias_sums = scale_sums;
    const auto start = [&] { return adds ? rig.put(bias_sums) : rig.blank({width}, DType::f32); };
    ops::LayerNormGradient op{.output_gradient = rig.put(gradient, shape, type),
                              .input = rig.put(input, shape, type),
                              .scale = rig.put(plain.scale),
                              .mean = rig.put(plain.mean),
                              .inverse_deviation = rig.put(plain.inverse),
                              .sum_gradient = adds ? rig.put(passed, shape, type) : TensorView{},
                              .input_gradient = rig.blank(shape, type),
                              .scale_gradient = start(),
                              .bias_gradient = start(),
                              .accumulate = adds};
    for (std::size_t i = 0; i < input.size(); ++i) {
      scale_sums[i % width] += gradient[i] * plain.normal[i];
      bias_sums[i % width] += gradient[i];
    }
    rig.run(op);
    const Values result = rig.get(op.input_gradient);
    CHECK_CLOSE(result, sum_of(plain.input_gradient(gradient), passed),
                once_rounded(type, layer_norm_error));
    CHECK_CLOSE(rig.get(op.scale_gradient), scale_sums, {3e-6 * std::sqrt(shape[0]), 3e-6});
    CHECK_CLOSE(rig.get(op.bias_gradient), bias_sums);

    if (shape[0] > 5) continue;
    op.input_gradient = rig.blank(shape, type);
    op.scale_gradient = {};
    if (adds) op.bias_gradient = {};
    rig.run(op);
    CHECK_CLOSE(rig.get(op.input_gradient), result);
    if (!adds) CHECK_CLOSE(rig.get(op.bias_gradient), bias_sums);
  }
}

TEST_CASE("An RMS norm and its gradient agree with plain loops", "[ops][sequences]") {
  FOR_EACH_TYPE();
  for (const Shape& shape : layer_norm_shapes(rig))
    check_rms_norm(rig, RepeatedBatch(shape[0]), shape, type);
}

TEST_CASE("An RMS norm and its gradient agree with plain loops at Llama's shapes",
          "[full][sequences]") {
  skip_unless_gpu_or_full();
  FOR_EACH_16_BIT_TYPE();
  const RepeatedBatch batch(smollm2::rows, distinct_rows);
  check_rms_norm(rig, batch, {smollm2::rows, GENERATE(as<std::int64_t>(), smollm2::width, 4096)},
                 type);
}

TEST_CASE("A LayerNorm's own dropout and sums are those of the separate ops", "[ops][sequences]") {
  FOR_EACH_TYPE();
  const float probability = GENERATE(0.0F, 0.3F);
  const bool accumulate = probability > 0;
  // Samples, the rows of each, and the width. With an odd one, rows begin within a draw.
  for (const Shape& sizes : {Shape{3, 5, 7}, Shape{2, 9, 264}, Shape{1, 3, 1031}}) {
    CAPTURE(to_string(sizes), probability);
    const Shape shape{sizes[0] * sizes[1], sizes[2]};
    const auto dense = [&](int seed) {
      return rig.put(dense_values(shape.elements(), seed), shape, type);
    };
    const auto blank = [&] { return rig.blank(shape, type); };
    const ops::FusedDropout dropout{rig.put({11, 12, 13}, DType::i64).rows(0, sizes[0]), 5,
                                    probability};
    const auto dropped = [&](const TensorView& rows) {
      const TensorView result = blank();
      const Shape by_sample{sizes[0], sizes[1] * sizes[2]};
      rig.run(ops::Dropout{rows.reshaped(by_sample), result.reshaped(by_sample), dropout.keys,
                           dropout.site, probability});
      return result;
    };
    const TensorView scale = rig.put(dense_values(shape[1], 3));
    const ops::LayerNorm fused{dense(1),
                               dense(2),
                               blank(),
                               scale,
                               scale,
                               blank(),
                               rig.blank({shape[0]}, DType::f32),
                               rig.blank({shape[0]}, DType::f32),
                               1e-5F,
                               dropout};
    const ops::LayerNorm apart{fused.input, dropped(fused.residual), blank(), scale, scale,
                               blank()};
    rig.run(fused);
    rig.run(apart);
    CHECK_CLOSE(rig.get(fused.sum), rig.get(apart.sum));
    CHECK_CLOSE(rig.get(fused.output), rig.get(apart.output));

    const ops::LayerNormGradient plain{
        dense(4), fused.sum, scale, fused.mean, fused.inverse_deviation, dense(5), blank()};
    ops::LayerNormGradient backward = plain;
    backward.input_gradient = blank();
    backward.dropout = dropout;
    if (probability > 0) backward.residual_gradient = blank();
    backward.residual_bias_gradient = rig.put(Values(shape[1], 1));
    backward.accumulate_residual_bias = accumulate;
    rig.run(plain);
    rig.run(backward);
    CHECK_CLOSE(rig.get(backward.input_gradient), rig.get(plain.input_gradient));
    const Values masked = rig.get(dropped(plain.input_gradient));
    if (probability > 0) CHECK_CLOSE(rig.get(backward.residual_gradient), masked);
    Values sums(shape[1], accumulate ? 1 : 0);
    for (std::size_t i = 0; i < masked.size(); ++i) sums[i % shape[1]] += masked[i];
    CHECK_CLOSE(rig.get(backward.residual_bias_gradient), sums, layer_norm_error);
  }
}

}  // namespace millrace::testing
