// The kernels of transformers, in the manner of kernels_test.cpp.

#include <cmath>

#include <millrace/devices/cuda/kernels/sequence_kernels.hpp>

#include "kernels/bench.hpp"

namespace millrace::testing {

TEST_CASE("embedding kernels") {
  // Three tiles to sort, with whole runs of one id; and a ragged width.
  const auto [type, length, width] = GENERATE(table<DType, std::int64_t, std::int64_t>(
      {{DType::bf16, 300, 8}, {DType::f32, 70, 5}, {DType::f16, 1, 261}}));
  CAPTURE(to_string(type), length, width);
  Bench bench;
  const TensorView ids = bench.make({2, length}, DType::i32, 2);
  const TensorView output = bench.make({2, length, width}, type);
  bench.run(ops::Embedding{ids, bench.make({3, width}, type, 2),
                           bench.make({length + 1, width}, type, 1), output, 1});
  CHECK(all_are(output, 3));

  ids.as<std::int32_t>()[0] = -1;
  const TensorView sums = bench.make({3, width}, DType::f32);
  for (const bool accumulate : {false, true}) {
    bench.run_in_workspace(
        cuda::SumRowsById{ids, output.reshaped({2 * length, width}), sums, accumulate});
  }
  CHECK(all_are(sums.rows(0, 2), 0));
  CHECK(all_are(sums.rows(2, 1), 6.0 * static_cast<double>((2 * length) - 1)));
}

TEST_CASE("layer norm kernels") {
  // The gradient holds rows of whole packs: in part of a warp, in several warps and turns, and in
  // its largest block. A pack more, or a ragged width, takes the other kernel.
  const auto [type, rows, width] =
      GENERATE(table<DType, std::int64_t, std::int64_t>({{DType::bf16, 67, 16},
                                                         {DType::f16, 15, 520},
                                                         {DType::f32, 5, 1536},
                                                         {DType::f32, 2, 1540},
                                                         {DType::f32, 2, 1027},
                                                         {DType::f16, 9, 11}}));
  CAPTURE(to_string(type), rows, width);
  Bench bench;
  const auto reals = [&](float value = NAN) { return bench.make({rows, width}, type, value); };
  const auto floats = [&](std::int64_t count, float value = NAN) {
    return bench.make({count}, DType::f32, value);
  };
  const ops::LayerNorm forward{reals(1),         reals(2),         reals(),
                               floats(width, 4), floats(width, 5), reals(),
                               floats(rows),     floats(rows),     0.25F};
  bench.run(forward);
  CHECK(all_are(forward.mean, 3));
  CHECK(all_are(forward.inverse_deviation, 2));
  CHECK(all_are(forward.output, 5));

  const ops::LayerNormGradient backward{
      reals(2), forward.sum, forward.scale,    forward.mean,     forward.inverse_deviation,
      reals(7), reals(),     floats(width, 1), floats(width, 1), true};
  bench.run_in_workspace(backward);
  CHECK(all_are(backward.input_gradient, 7));
  CHECK(all_are(backward.scale_gradient, 1));
  CHECK(all_are(backward.bias_gradient, 1 + (2.0 * static_cast<double>(rows))));

  ops::LayerNormGradient bare = backward;
  bare.sum_gradient = bare.scale_gradient = bare.bias_gradient = {};
  bare.input_gradient = reals();
  bench.run_in_workspace(bare);
  CHECK(all_are(bare.input_gradient, 0));

  const ops::LayerNorm rms{.input = reals(3),
                           .scale = forward.scale,
                           .output = reals(),
                           .inverse_deviation = floats(rows),
                           .epsilon = 7,
                           .kind = ops::Norm::rms};
  bench.run(rms);
  CHECK(all_are(rms.output, 3));
  const ops::LayerNormGradient of_rms{.output_gradient = reals(2),
                                      .input = rms.input,
                                      .scale = rms.scale,
                                      .inverse_deviation = rms.inverse_deviation,
                                      .input_gradient = reals(),
                                      .scale_gradient = floats(width),
                                      .kind = ops::Norm::rms};
  bench.run_in_workspace(of_rms);
  CHECK(all_are(of_rms.input_gradient, 0.875));
  CHECK(all_are(of_rms.scale_gradient, 1.5 * static_cast<double>(rows)));

  // The rate is too small to drop anything, or to show in the scale of what is kept.
  const ops::FusedDropout dropout{bench.make({1}, DType::i64, 3), 1, 1e-9F};
  ops::LayerNorm dropping = forward;
  dropping.sum = reals();
  dropping.dropout = dropout;
  bench.run(dropping);
  CHECK(all_are(dropping.sum, 3));
  ops::LayerNormGradient fused = backward;
  fused.dropout = dropout;
  fused.residual_gradient = reals();
  fused.residual_bias_gradient = floats(width);
  bench.run_in_workspace(fused);
  CHECK(all_are(fused.residual_gradient, 7));
  CHECK(all_are(fused.residual_bias_gradient, 7.0 * static_cast<double>(rows)));

  bench.misalign_next();
  bare.sum_gradient = reals(7);
  bench.run_in_workspace(bare);
  CHECK(all_are(bare.input_gradient, 7));
}

TEST_CASE("GELU kernels") {
  const DType type = any_real();
  Bench bench(1);
  const TensorView values = bench.make({21}, type, 16);
  const TensorView gradient = bench.make({21}, type, 3);
  const ops::Gelu form = GENERATE(ops::Gelu::tanh, ops::Gelu::exact);
  bench.run(cuda::Gelu{values, values, form});
  bench.run(cuda::GeluGradient{values, gradient, gradient, form});
  CHECK(all_are(values, 16));
  CHECK(all_are(gradient, 3));
}

TEST_CASE("gate kernels") {
  const DType type = any_real();
  const std::int64_t width = GENERATE(11, 16);
  Bench bench;
  const ops::Gate forward{bench.make({3, 2 * width}, type, 32), bench.make({3, width}, type)};
  bench.run(forward);
  CHECK(all_are(forward.output, 1024));
  const TensorView given = bench.make({3, width}, type, 2);
  const ops::GateGradient backward{{forward.input, given}, given, bench.make({3, 2 * width}, type)};
  bench.run(backward);
  CHECK(all_are(backward.input_gradient, 64));
  CHECK(all_are(given, 1024));
}

TEST_CASE("the rotary kernel") {
  // A ragged pack, whole ones, and the widest head; the last thread of a token has one head.
  const DType type = any_real();
  const std::int64_t size = GENERATE(2, 32, 512);
  Bench bench;
  const Shape shape{2, 1, 5, size};
  const ops::Rotary op{bench.make(shape, type, 2), bench.make(shape, type), 4, 10, {}, 1};
  bench.run(op);
  CHECK(all_are(op.output.slice(8 * size, {1}), 2 * (std::cos(1) - std::sin(1))));
  CHECK(all_are(op.output.slice(9 * size, {size}), 2));
}

TEST_CASE("attention's softmax kernels") {
  const DType type = any_real();
  Bench bench;
  const Shape shape{2, 11, 16};
  // The last head of each of two samples.
  const ops::Attention attention{.output = {nullptr, {2, 11, 3, 4}, type},
                                 .log_sums = bench.make({2, 3, 11}, DType::f32),
                                 .dropout = {bench.make({2}, DType::i64, 1), 0, 1e-8F}};
  const cuda::AttentionSoftmax forward{attention, 2, 3, bench.make(shape, DType::f32, 2),
                                       bench.make(shape, type)};
  const auto check_last_row = [&] {
    CHECK(all_are(forward.probabilities.slice(21 * 16, {11}), 1.0 / 11));
    CHECK(all_are(forward.probabilities.slice((21 * 16) + 11, {5}), 0));
  };
  bench.run(forward);
  check_last_row();
  CHECK(all_are(attention.log_sums.slice(65, {1}), 1 + std::log(11)));

  const cuda::AttentionSoftmaxGradient backward{forward, bench.make(shape, DType::f32, 0),
                                                bench.make(shape, type)};
  bench.run(backward);
  check_last_row();
  CHECK(all_are(backward.score_gradient, 0));

  cuda::AttentionSoftmax unmasked = forward;
  unmasked.attention.causal = false;
  bench.run(unmasked);
  CHECK(all_are(unmasked.probabilities.slice(0, {11}), 1.0 / 11));
  CHECK(all_are(unmasked.probabilities.slice(11, {5}), 0));

  const TensorView pair = bench.make({2}, DType::i64, 1);
  bench.run(
      cuda::SeedDropout{attention.dropout, pair.as<std::int64_t>(), pair.as<std::int64_t>() + 1});
  CHECK(all_are(pair.rows(1, 1), 0));
}

TEST_CASE("cached attention kernels") {
  // Keys in slices; more queries than blocks; two strips, the second ragged.
  const auto [type, position, length, size] =
      GENERATE(table<DType, std::int64_t, std::int64_t, std::int64_t>(
          {{DType::bf16, 130, 1, 8}, {DType::f16, 0, 5, 8}, {DType::f32, 1, 1, 67}}));
  CAPTURE(to_string(type), position, length, size);
  Bench bench;
  const std::int64_t key_heads = GENERATE(1, 2);
  const ops::CachedAttention op{bench.make({length, 2 + (2 * key_heads), size}, type, 2),
                                bench.make({2, key_heads, position + length, size}, type, 2),
                                bench.make({length, 2, size}, type), position};
  bench.run(op);
  CHECK(all_are(op.output, 2));
}

TEST_CASE("the loss kernel that holds its row") {
  // Fewer packs than it can hold, and more.
  const auto [type, classes, width] = GENERATE(table<DType, std::int64_t, std::int64_t>(
      {{DType::bf16, 8201, 8256}, {DType::f32, 28'699, 28'701}}));
  Bench bench;
  const TensorView logits = bench.make({1, width}, type, 2);
  const TensorView losses = bench.make({1}, DType::f32);
  bench.run(ops::CrossEntropy{logits,
                              bench.make({1}, DType::i32, 0),
                              losses,
                              bench.make({1}, DType::i32, -1),
                              {logits, static_cast<float>(classes)},
                              0,
                              classes});
  CHECK(all_are(losses, std::log(classes)));
  CHECK(all_are(logits.slice(1, {classes - 1}), 1));
  CHECK(all_are(logits.slice(classes, {width - classes}), 0));
}

TEST_CASE("the loss kernel that holds its row prefetches the next") {
  const std::int64_t rows = 9;  // more than there are blocks
  const std::int64_t classes = 8200;
  Bench bench;
  const TensorView losses = bench.make({rows}, DType::f32);
  bench.run(ops::CrossEntropy{bench.make({rows, classes}, DType::f16, 2),
                              bench.make({rows}, DType::i32, 0), losses,
                              bench.make({rows}, DType::i32, -1)});
  CHECK(all_are(losses, std::log(classes)));
}

}  // namespace millrace::testing
