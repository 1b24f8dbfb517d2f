// Convolutions by FFT. The first two cases call the algorithm itself, so any processor runs them.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include <catch2/matchers/catch_matchers_string.hpp>
#include <oneapi/tbb/global_control.h>

#include <millrace/devices/cpu/convolution/fft.hpp>

#include "devices/support/windows.hpp"

namespace millrace::testing {
namespace {

using cpu::Direction;

constexpr ops::Window same{3, 3, 1, 1};
constexpr DType bf16 = DType::bf16;

/// Rounding to bf16 misses by 0.0017 of a value's size, as a root mean square. Both factors'
/// spectra, the product's and the result are rounded.
void check_near(const Values& actual, const Values& expected) {
  REQUIRE(actual.size() == expected.size());
  double errors = 0;
  double squares = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    errors += std::pow(actual[i] - expected[i], 2);
    squares += std::pow(expected[i], 2);
  }
  CHECK(std::sqrt(errors / squares) < 0.004);
  CHECK_CLOSE(actual, expected, {0.03 * std::sqrt(squares / static_cast<double>(actual.size()))});
}

/// Runs a job on tensors of a CPU `Rig`, with scratch memory that is full of NaN.
void run_fft(Rig& rig, const cpu::FftJob& job, int threads = 2) {
  rig.device().synchronize();
  const tbb::global_control pool(tbb::global_control::max_allowed_parallelism, threads);
  cpu::Workers workers(threads);
  cpu::Scratch scratch;
  const std::int64_t floats = cpu::fft_floats(job, threads);
  std::memset(scratch.take(cpu::Slot::work, floats), 0xff, floats * sizeof(float));
  cpu::convolve_by_fft(job, workers, scratch);
  CHECK(scratch.allocations() == 1);
}

Rig cpu_rig() {
  return Rig(Placement::aligned, open_devices("cpu")[0]);
}

TEST_CASE("an FFT convolves within bf16's rounding, with the same bits on any threads") {
  // Each side of a square, full and not, channels that end within a vector, and several runs.
  const auto [input, out] =
      GENERATE(std::pair{Shape{5, 31, 31, 3}, 7}, std::pair{Shape{2, 17, 24, 24}, 16},
               std::pair{Shape{8, 15, 15, 5}, 33}, std::pair{Shape{7, 6, 7, 40}, 72},
               std::pair{Shape{400, 3, 3, 17}, 9}, std::pair{Shape{13, 1, 2, 8}, 8},
               std::pair{Shape{3, 17, 2, 33}, 40});
  CAPTURE(to_string(input), out);
  Rig rig = cpu_rig();
  const ConvolutionCase layer(input, out, same);
  const TensorView x = rig.put(layer.input, input, bf16);
  const TensorView w = rig.put(layer.weight, layer.weight_shape, bf16);
  const TensorView dy = rig.put(layer.output_gradient, layer.output_shape, bf16);

  std::vector<Values> results;
  for (const int threads : {1, 3}) {
    const TensorView y = rig.blank(layer.output_shape, bf16);
    const TensorView dx = rig.blank(input, bf16);
    const TensorView dw = rig.blank(layer.weight_shape, DType::f32);
    run_fft(rig, {Direction::forward, x, w, y}, threads);
    run_fft(rig, {Direction::to_input, dx, w, dy}, threads);
    run_fft(rig, {Direction::to_weight, x, dw, dy}, threads);
    run_fft(rig, {Direction::to_weight, x, dw, dy, {}, true}, threads);
    for (const TensorView& result : {y, dx, dw}) results.push_back(rig.get(result));
  }
  check_near(results[0], layer.output);
  check_near(results[1], layer.input_gradient);
  check_near(results[2], scaled(layer.weight_gradient, 2));
  for (int i = 0; i < 3; ++i) CHECK_CLOSE(results[i + 3], results[i]);
}

TEST_CASE("a pool within an FFT gives what the pool's own ops do") {
  const Shape input = GENERATE(Shape{3, 31, 31, 4}, Shape{5, 14, 15, 8}, Shape{7, 3, 2, 3});
  Rig rig = cpu_rig();
  const ConvolutionCase layer(input, 24, same);
  const TensorView x = rig.put(layer.input, input, bf16);
  const TensorView w = rig.put(layer.weight, layer.weight_shape, bf16);
  const Shape small = ops::FusedPool::window.over(layer.output_shape, 24);
  const ops::FusedPool pool{rig.blank(small, DType::u8)};
  const TensorView whole = rig.blank(layer.output_shape, bf16);
  const TensorView fused = rig.blank(small, bf16);
  const TensorView apart = rig.blank(small, bf16);
  run_fft(rig, {Direction::forward, x, w, fused, pool});
  run_fft(rig, {Direction::forward, x, w, whole});
  rig.run(ops::MaxPool{whole, apart, {}, ops::FusedPool::window});
  CHECK_CLOSE(rig.get(fused), rig.get(apart));

  // The pooled values serve as a gradient, and go back to where they came from.
  const Values outputs = rig.get(whole);
  rig.run(ops::MaxPoolGradient{fused, pool.winners, whole, ops::FusedPool::window});
  const Values scattered = rig.get(whole);
  CHECK(std::ranges::equal(scattered, outputs,
                           [](double back, double was) { return back == 0 || back == was; }));
  const auto gradients = [&](const TensorView& dy, const ops::FusedPool& through) {
    const TensorView dx = rig.blank(input, bf16);
    const TensorView dw = rig.blank(layer.weight_shape, DType::f32);
    run_fft(rig, {Direction::to_input, dx, w, dy, through});
    run_fft(rig, {Direction::to_weight, x, dw, dy, through});
    return std::pair{rig.get(dx), rig.get(dw)};
  };
  CHECK(gradients(fused, pool) == gradients(whole, {}));
}

TEST_CASE("a stream fuses a pool only where it says so") {
  Rig rig = cpu_rig();
  for (const DType type : {DType::f32, bf16}) {
    const TensorView x = rig.put(grid_values(64 * 9 * 16, 1), {64, 3, 3, 16}, type);
    const ops::Convolution op{x,    rig.put(grid_values(16 * 9 * 16, 2), {16, 3, 3, 16}, type),
                              {},   rig.blank({64, 1, 1, 16}, type),
                              same, {rig.blank({64, 1, 1, 16}, DType::u8)}};
    const bool fuses = rig.device().compute_stream().fuses_pool(x, 16, same);
    CHECK(fuses == (type == bf16 && cpu_multiplies_bf16()));
    if (fuses) {
      rig.run(op);
      CHECK(std::ranges::max(rig.get(op.pool.winners)) == 3);
    } else {
      CHECK_THROWS_WITH(rig.run(op), Catch::Matchers::ContainsSubstring("cannot fuse a pool"));
    }
  }
}

}  // namespace
}  // namespace millrace::testing
