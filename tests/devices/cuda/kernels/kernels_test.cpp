// Takes each of the back end's kernels through each of its paths. Inputs are uniform, so that
// every result is known; the device suite checks the arithmetic.

#include <cmath>

#include <millrace/devices/backend/muon_batches.hpp>
#include <millrace/devices/cuda/kernels/muon_kernels.hpp>

#include "kernels/bench.hpp"

namespace millrace::testing {

TEST_CASE("elementwise kernels") {
  const DType type = any_real();
  // Less than a pack; packs between a head and a tail; more than the grid covers at once.
  const auto [count, offset, skewed] = GENERATE(table<std::int64_t, int, bool>(
      {{1, 0, false}, {91, 0, false}, {91, 3, false}, {2501, 0, true}}));
  CAPTURE(to_string(type), count, offset, skewed);
  Bench bench(offset);
  const Shape shape{count, 1};
  const TensorView input = bench.make(shape, type, 2);
  if (skewed) bench.misalign_next();
  const TensorView output = bench.make(shape, type);

  for (const DType from : {DType::u8, DType::i32, DType::f32, DType::bf16, DType::f16}) {
    bench.run(ops::Convert{bench.make(shape, from, 3), output, 2, 1});
    CHECK(all_are(output, 7));
  }
  bench.run(ops::Add{input, output, output});
  CHECK(all_are(output, 9));
  bench.run(ops::ReluGradient{bench.make(shape, type, 0), input, output});
  CHECK(all_are(output, 0));
  bench.run(ops::Dropout{input, output, bench.make({count}, DType::i64, 5), 1, 0});
  CHECK(all_are(output, 2));
  bench.run(ops::Relu{bench.make(shape, type, -1), output});
  CHECK(all_are(output, 0));
}

TEST_CASE("loss kernels") {
  const DType type = any_real();
  // A width for each team size; the last has more rows than there are blocks.
  const auto [rows, width] =
      GENERATE(table<std::int64_t, std::int64_t>({{67, 10}, {9, 301}, {9, 2051}}));
  CAPTURE(to_string(type), rows, width);
  Bench bench(1);
  const TensorView input = bench.make({rows, width}, type, 2);
  const TensorView losses = bench.make({rows}, DType::f32);
  const TensorView predictions = bench.make({rows}, DType::i32, -1);
  const ops::LossGradient gradient{bench.make({rows, width}, type), static_cast<float>(width),
                                   bench.make({1}, DType::f32, 4)};

  bench.run(
      ops::MeanSquaredError{input, bench.make({rows, width}, DType::f32, -1), losses, gradient});
  CHECK(all_are(losses, 9));
  CHECK(all_are(gradient.output, 24));

  const TensorView last_class = bench.make({rows}, DType::i32, static_cast<float>(width - 1));
  bench.run(ops::CrossEntropy{input, last_class, losses, predictions, gradient});
  CHECK(all_are(losses, std::log(width)));
  CHECK(all_are(predictions, 0));
  CHECK(all_are(gradient.output.slice((rows - 1) * width, {width - 1}), 4));

  // A target past the last class must not be used as an index.
  const TensorView past = bench.make({rows}, DType::i32, static_cast<float>(width));
  bench.run(ops::CrossEntropy{input, past, losses, predictions, {input}});
  CHECK(std::isnan(losses.as<float>()[rows - 1]));
}

TEST_CASE("metric kernels") {
  const DType type = GENERATE(DType::f32, DType::f64);
  const std::int64_t rows = 300;
  const std::int64_t classes = GENERATE(10, 257);
  Bench bench;
  const TensorView losses = bench.make({rows}, DType::f32, 2);
  const TensorView last = bench.make({rows}, DType::i32, static_cast<float>(classes - 1));
  const TensorView past = bench.make({rows}, DType::i32, static_cast<float>(classes));
  const TensorView totals = bench.make({3 + (3 * classes)}, type, 0);
  bench.run(ops::AccumulateMetrics{losses, last, last, totals});
  bench.run(ops::AccumulateMetrics{losses, last, past, totals});
  bench.run(ops::AccumulateMetrics{losses, {}, {}, totals.rows(0, 3)});
  CHECK(all_are(totals.rows(ops::AccumulateMetrics::loss_sum, 1), 6 * rows));
  CHECK(all_are(totals.rows(2 + (2 * classes), 1), 2 * rows));
  CHECK(all_are(totals.rows(2 + (3 * classes), 1), rows));
}

TEST_CASE("the sum of squares") {
  const std::int64_t count = GENERATE(1, 1027, 20001);
  Bench bench(GENERATE(0, 1));
  const TensorView sum = bench.make({1}, DType::f64);
  bench.run(ops::SumSquares{bench.make({count}, DType::f32, 2), sum});
  CHECK(all_are(sum, 4 * count));
}

TEST_CASE("kernels around a matmul") {
  const DType type = any_real();
  const auto [rows, columns] = GENERATE(table<std::int64_t, std::int64_t>({{3, 261}, {259, 9}}));
  Bench bench(1);
  const TensorView matrix = bench.make({rows, columns}, type);
  const TensorView sum = bench.make({columns}, DType::f32);
  bench.run(cuda::RepeatRow{bench.make({columns}, type, 2), matrix});
  bench.run(cuda::SumRows{matrix, sum});
  bench.run(cuda::SumRows{matrix, sum, true});
  CHECK(all_are(sum, 4 * rows));

  cuda::AddBias add{bench.make(matrix.shape, DType::f32, -5), bench.make({columns}, type, 2),
                    matrix};
  bench.run(add);
  CHECK(all_are(matrix, -3));
  add.activation = ops::Activation::relu;
  bench.run(add);
  CHECK(all_are(matrix, 0));
}

TEST_CASE("the fallback matmul") {
  const DType type = any_real();
  Bench bench(1);
  const TensorView output = bench.make({17, 5}, type);
  bench.run(cuda::Matmul{.left = bench.make({17, 19}, type, 1),
                         .right = bench.make({5, 19}, type, 2),
                         .output = output,
                         .right_transposed = true,
                         .bias = bench.make({5}, type, 3),
                         .activation = ops::Activation::relu});
  CHECK(all_are(output, 41));

  const TensorView wide = bench.make({5, 17}, DType::f32, 1);
  bench.run(cuda::Matmul{.left = bench.make({19, 5}, type, 1),
                         .right = bench.make({19, 17}, type, 2),
                         .output = wide,
                         .left_transposed = true,
                         .accumulate = true});
  CHECK(all_are(wide, 39));
}

TEST_CASE("optimizer kernels") {
  const DType type = any_real();
  const auto [count, offset] = GENERATE(table<std::int64_t, int>({{2, 1}, {1030, 0}, {1030, 3}}));
  Bench bench(offset);
  const auto floats = [&, count = count](float value) {
    return bench.make({count}, DType::f32, value);
  };
  const ops::UpdateTarget target{bench.make(ops::UpdateState{}), floats(8), floats(2),
                                 type == DType::f32 ? TensorView{} : bench.make({count}, type)};
  bench.run(ops::PlanUpdate{target.state,
                            bench.make({3}, DType::f32, 1),
                            bench.make({1}, DType::f64, 1),
                            {.learning_rate = 0.5F, .beta1 = 0.5, .beta2 = 0.75}});

  bench.run(ops::SgdUpdate{target});
  CHECK(all_are(target.weights, 7));
  bench.run(ops::SgdUpdate{target, floats(4), 0.5F});
  CHECK(all_are(target.weights, 5));
  bench.run(ops::AdamUpdate{target, floats(0), floats(0), 0.5, 0.75});
  CHECK(all_are(target.weights, 4.5));
  bench.run(ops::RmspropUpdate{target, floats(0), 0.75});
  CHECK(all_are(target.weights, 3.5));
  if (target.rounded) CHECK(all_are(target.rounded, 3.5));
}

TEST_CASE("Muon's kernels") {
  const DType type = any_real();
  // Less than a pack, and more than one part of a norm.
  const auto [side, offset] = GENERATE(table<std::int64_t, int>({{1, 1}, {65, 0}, {65, 3}}));
  Bench bench(offset);
  const Shape shape{side, side};
  const auto floats = [&](float value) { return bench.make(shape, DType::f32, value); };
  const ops::MuonUpdate op{
      .target = {bench.make(ops::UpdateState{.learning_rate = 2}), floats(8), floats(2),
                 type == DType::f32 ? TensorView{} : bench.make(shape, type)},
      .velocity = floats(4),
      .momentum = 0.5F,
      .normalizes_weights = true};
  const TensorView parts = bench.make({2, backend::MuonBatch::most_parts}, DType::f64);
  cuda::MuonMatrix matrix{&op, {0, side, side}, bench.make(shape, type), parts.as<double>()};

  find_direction(bench.context(), matrix);
  CHECK(all_are(op.velocity, 4));
  CHECK(all_are(matrix.x, 1.0 / side));
  matrix.x = bench.make(shape, type, -1);
  move_weights(bench.context(), matrix);
  CHECK(all_are(op.target.weights, 2 + (1 / std::sqrt(side))));
  if (op.target.rounded) CHECK(all_are(op.target.rounded, 2 + (1 / std::sqrt(side))));

  const TensorView squares = bench.make({2, side * side}, type, 1);
  bench.run(cuda::NewtonSchulzFactor{bench.make(squares.shape, type, -1), squares, side});
  CHECK(all_are(squares.slice(squares.elements() - 1, {1}), 10.251));
  if (side > 1) CHECK(all_are(squares.slice(1, {side}), 6.8065));
}

}  // namespace millrace::testing
