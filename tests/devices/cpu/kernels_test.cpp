#include <cmath>
#include <limits>

#include <oneapi/tbb/global_control.h>

#include <millrace/devices/backend/warm_up.hpp>

#include "devices/support/rig.hpp"

namespace millrace::testing {
namespace {

/// The results of ops that are large enough to be shared among threads.
std::vector<Values> large_results(int threads) {
  const tbb::global_control pool(tbb::global_control::max_allowed_parallelism, threads);
  Rig rig(Placement::aligned, open_devices("cpu", {.threads = threads})[0]);
  REQUIRE(rig.device().description().find(", " + std::to_string(threads) + " thread") !=
          std::string::npos);
  const Shape shape{301, 701};
  const TensorView values = rig.put(dense_values(shape.elements(), 1), shape, DType::f32);
  const TensorView gradient = rig.blank(shape, DType::f32);
  const TensorView losses = rig.blank({shape[0]}, DType::f32);
  const TensorView sum = rig.blank({1}, DType::f64);
  const TensorView rounded = rig.blank(shape, DType::bf16);
  const Values zeros(shape.elements(), 0);

  rig.run(ops::Dropout{values, values, rig.put(Values(shape[0], 9), DType::i64), 0, 0.2F});
  rig.run(ops::CrossEntropy{values,
                            rig.put(Values(shape[0], 5), DType::i32),
                            losses,
                            rig.blank(losses.shape, DType::i32),
                            {gradient}});
  rig.run(ops::SumSquares{gradient, sum});
  const TensorView state =
      rig.put_state({.beta1_power = 0.9, .beta2_power = 0.9, .learning_rate = 1});
  rig.run(ops::AdamUpdate{{state, values, gradient, rounded}, rig.put(zeros), rig.put(zeros)});
  const std::vector<ops::MatrixPlace> matrices{
      {0, 200, 701}, {140'200, 701, 50}, {175'250, 50, 60}};
  rig.run(ops::MuonUpdate{{state, values, gradient, rounded, 1, 0, matrices}, rig.put(zeros)});
  return {rig.get(values), rig.get(losses), rig.get(sum), rig.get(rounded)};
}

/// Enqueues attention with dropout, a layer norm and their gradients, and returns their results.
std::vector<TensorView> run_sequence_ops(Rig& rig) {
  const Shape packed{5, 70, 12, 100};
  const Shape merged{5, 70, 4, 100};
  const Shape rows{350, 400};
  const auto blank = [&](const Shape& shape) { return rig.blank(shape, DType::f32); };
  const TensorView scale = rig.put(dense_values(400, 2));
  const ops::Attention attention{rig.put(dense_values(packed.elements(), 1), packed, DType::f32),
                                 blank(merged),
                                 blank({5, 4, 70}),
                                 {rig.put({1, 2, 3, 4, 5}, DType::i64), 0, 0.1F}};
  const ops::LayerNorm norm{attention.output.reshaped(rows),
                            {},
                            {},
                            scale,
                            scale,
                            blank(rows),
                            blank({350}),
                            blank({350})};
  const ops::LayerNormGradient back{
      norm.output, norm.input,  scale,        norm.mean,   norm.inverse_deviation,
      {},          blank(rows), blank({400}), blank({400})};
  const ops::AttentionGradient last{attention, back.input_gradient.reshaped(merged), blank(packed)};
  const ops::EmbeddingGradient table{
      rig.put(sum_of(scaled(grid_values(350, 3), 32), Values(350, 64)), {5, 70}, DType::i32),
      back.input_gradient.reshaped({5, 70, 400}), blank({129, 400})};
  rig.run(attention);
  rig.run(norm);
  rig.run(back);
  rig.run(last);
  rig.run(table);
  return {last.projection_gradient, back.scale_gradient, back.bias_gradient, table.table_gradient};
}

}  // namespace

TEST_CASE("the number of threads changes no bit of a large loop") {
  const std::vector<Values> alone = large_results(1);
  const std::vector<Values> shared = large_results(3);
  for (std::size_t i = 0; i < alone.size(); ++i) CHECK_CLOSE(shared[i], alone[i]);
}

TEST_CASE("sequence ops repeat on any number of threads, and a warm-up reserves their memory") {
  const tbb::global_control pool(tbb::global_control::max_allowed_parallelism, 3);
  Rig alone(Placement::aligned, open_devices("cpu", {.threads = 1})[0]);
  Rig shared(Placement::aligned, open_devices("cpu", {.threads = 3})[0]);
  {
    const backend::WarmUp warming_up;
    CHECK(std::isnan(shared.get(run_sequence_ops(shared)[0])[0]));
  }
  // Each run allocates as many tensors, so any difference is scratch memory.
  const auto allocations = [&] { return shared.device().counters().allocations; };
  const std::int64_t warmed_up = allocations();
  const std::vector<TensorView> expected = run_sequence_ops(alone);
  const auto check_run = [&] {
    const std::vector<TensorView> results = run_sequence_ops(shared);
    for (std::size_t i = 0; i < results.size(); ++i) {
      CHECK_CLOSE(shared.get(results[i]), alone.get(expected[i]));
    }
    return allocations();
  };
  const std::int64_t first = check_run();
  CHECK(check_run() - first == first - warmed_up);
}

TEST_CASE("a row of a small matmul has the same bits in any batch") {
  Rig rig;
  const TensorView input = rig.put(dense_values(8 * 101, 1), {8, 101}, DType::f32);
  const TensorView weight = rig.put(dense_values(10 * 101, 2), {10, 101}, DType::f32);
  const TensorView together = rig.blank({8, 10}, DType::f32);
  const TensorView apart = rig.blank({8, 10}, DType::f32);
  rig.run(ops::Linear{input, weight, {}, together});
  for (int row = 0; row < 8; ++row) {
    rig.run(ops::Linear{input.rows(row, 1), weight, {}, apart.rows(row, 1)});
  }
  CHECK_CLOSE(rig.get(apart), rig.get(together));
}

TEST_CASE("a fused ReLU keeps NaN in small and large matmuls") {
  Rig rig;
  for (const std::int64_t size : {3, 200}) {
    Values values(size * size, 1);
    const TensorView weight = rig.put(values, {size, size}, DType::f32);
    values[0] = not_a_number;
    const TensorView output = rig.blank(weight.shape, DType::f32);
    rig.run(ops::Linear{
        rig.put(values, weight.shape, DType::f32), weight, {}, output, ops::Activation::relu});
    const Values results = rig.get(output);
    CHECK(std::isnan(results.front()));
    CHECK(results.back() == size);
  }
}

#ifdef __x86_64__
TEST_CASE("optimizers flush denormals, and a custom op does not") {
  Rig rig;
  constexpr float least = std::numeric_limits<float>::min();
  const TensorView zero = rig.put(Values{0});
  const TensorView velocity = rig.put(Values{least});
  rig.run(ops::SgdUpdate{{rig.put_state({}), rig.put(Values{1}), zero}, velocity, 0.5F});
  volatile float value = least;
  rig.run(ops::Custom{.cpu = [&] { value = value / 2; }});
  CHECK_CLOSE(rig.get(velocity), {0});
  CHECK(value == least / 2);
}
#endif

}  // namespace millrace::testing
