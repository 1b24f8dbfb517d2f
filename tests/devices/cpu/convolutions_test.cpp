#include <algorithm>
#include <array>
#include <cmath>

#include <oneapi/tbb/global_control.h>

#include <millrace/devices/cpu/convolution/algorithms.hpp>
#include <millrace/devices/cpu/convolution/choice.hpp>
#include <millrace/devices/random.hpp>

#include "devices/support/windows.hpp"

namespace millrace::testing {
namespace {

using cpu::Algorithm;
using cpu::Direction;

constexpr std::array directions{Direction::forward, Direction::to_input, Direction::to_weight};

/// The convolutions of a ResNet. Its depth only repeats them.
std::vector<cpu::Sliding> resnet_layers(std::int64_t samples, std::int64_t side, bool bottleneck) {
  std::vector<cpu::Sliding> layers;
  const auto convolve = [&](const Shape& input, std::int64_t out, int size, int stride) {
    const ops::Window window{size, size, stride, size / 2};
    layers.emplace_back(input, window.over(input, out), window);
    return window.over(input, out);
  };
  const Shape images{samples, side, side, 3};
  Shape x = side == 32 ? convolve(images, 64, 3, 1) : convolve(images, 64, 7, 2);
  x = ops::Window{3, 3, 2, 1}.over(x, 64);
  for (const std::int64_t width : {64, 128, 256, 512}) {
    for (const int stride : {width == 64 ? 1 : 2, 1}) {
      const Shape y = bottleneck ? convolve(convolve(convolve(x, width, 1, 1), width, 3, stride),
                                            4 * width, 1, 1)
                                 : convolve(convolve(x, width, 3, stride), width, 3, 1);
      if (y != x) convolve(x, y[3], 1, stride);
      x = y;
    }
  }
  return layers;
}

/// One replica's means.
struct Bench {
  explicit Bench(int threads = 2)
      : pool(tbb::global_control::max_allowed_parallelism, threads), workers(threads) {}

  Algorithm algorithm(const cpu::Sliding& sizes, Direction direction) {
    return cpu::algorithm_for({sizes, direction}, library);
  }

  tbb::global_control pool;
  cpu::Workers workers;
  cpu::Scratch scratch;
  cpu::OneDnn library{workers, scratch};
};

}  // namespace

TEST_CASE("no convolution or matmul of a ResNet runs on oneDNN's reference loops") {
  Bench bench;
  const std::int64_t samples = GENERATE(1, 128);
  for (const std::int64_t side : {32, 176, 224}) {
    for (const bool bottleneck : {false, true}) {
      for (const cpu::Sliding& sizes : resnet_layers(samples, side, bottleneck)) {
        for (const Direction direction : directions) {
          CAPTURE(side, sizes.down.inputs, sizes.in, sizes.out, sizes.taps(), direction);
          if (bench.algorithm(sizes, direction) != Algorithm::onednn) continue;
          CHECK(bench.library.implementation({sizes, direction}).find("ref") == std::string::npos);
        }
      }
    }
  }
  for (const std::int64_t in : {512, 2048}) {
    for (const std::int64_t out : {10, 100, 1000}) {
      const float bias = 0;
      using enum cpu::Transposed;
      for (const cpu::Matmul& matmul :
           {cpu::Matmul{
                .rows = samples, .columns = out, .depth = in, .transposed = right, .bias = &bias},
            cpu::Matmul{.rows = samples, .columns = in, .depth = out},
            cpu::Matmul{.rows = out, .columns = in, .depth = samples, .transposed = left},
            cpu::Matmul{.rows = out,
                        .columns = in,
                        .depth = samples,
                        .transposed = left,
                        .accumulate = true}}) {
        CAPTURE(matmul.rows, matmul.columns, matmul.depth);
        CHECK(bench.library.implementation(matmul).find("ref") == std::string::npos);
      }
    }
  }
}

TEST_CASE("no dilated convolution runs on oneDNN's reference loops") {
  Bench bench;
  const Shape input{8, 33, 33, 256};
  for (const ops::Window window :
       {ops::Window{3, 3, 1, 2, 2}, {3, 3, 2, 2, 2}, {3, 3, 1, 36, 36}}) {
    const cpu::Sliding sizes(input, window.over(input, 256), window);
    for (const Direction direction : directions) {
      CAPTURE(to_string(window), direction);
      CHECK((bench.algorithm(sizes, direction) != Algorithm::onednn ||
             !bench.library.implementation({sizes, direction}).starts_with("ref")));
    }
  }
}

TEST_CASE("a ResNet's 3x3 convolutions get the algorithm that does least work") {
  Bench bench;
  const auto tile = [](std::int64_t samples, std::int64_t side, std::int64_t channels) {
    const Shape shape{samples, side, side, channels};
    return cpu::winograd_tile({{shape, shape, {3, 3, 1, 1}}, Direction::forward});
  };
  CHECK(tile(32, 44, 64) == 4);
  CHECK(tile(32, 7, 512) == 4);
  CHECK(tile(32, 6, 512) == 3);
  CHECK(tile(1, 7, 512) == 0);
  const Shape tiny{128, 2, 2, 512};
  CHECK(bench.algorithm({tiny, tiny, {3, 3, 1, 1}}, Direction::forward) == Algorithm::direct);
  CHECK(bench.algorithm({tiny, tiny, {3, 3, 1, 1}}, Direction::to_weight) == Algorithm::patches);
}

TEST_CASE("convolutions of random sizes are exact on a grid of values") {
  Rig rig;
  Random random(7);
  const auto draw = [&](int least, int most) {
    return least + static_cast<int>(random.below(most - least + 1));
  };
  for (int i = 0; i < 150; ++i) {
    const ops::Window window{draw(1, 5), draw(1, 5), draw(1, 4), draw(0, 3)};
    const auto side = [&](int taps) {
      return std::max(taps - (2 * window.padding), 1) + draw(0, 6);
    };
    // An odd number of outputs rules Winograd out.
    ConvolutionCase({draw(1, 5), side(window.height), side(window.width), draw(1, 40)},
                    (2 * draw(0, 18)) + 1, window)
        .check(rig, DType::f32, 0);
  }
}

TEST_CASE("Winograd keeps f32's accuracy across slabs of channels and runs of tiles") {
  Rig rig;
  for (const auto& [input, out] : {std::pair{Shape{5, 4, 4, 288}, 256},
                                   {Shape{3, 27, 28, 32}, 32},
                                   {Shape{3, 16, 15, 24}, 56}}) {
    const ConvolutionCase layer(input, out, {3, 3, 1, 1}, dense_values);
    for (const Direction direction : directions) {
      REQUIRE(cpu::winograd_tile({{input, layer.output_shape, layer.window}, direction}) == 4);
    }
    layer.check(rig, DType::f32, 2e-5);
  }
}

TEST_CASE("a convolution repeats bit for bit, whatever its scratch held, and allocates once") {
  constexpr std::int64_t room = 100'000;
  const Values drawn = dense_values(room, 1);
  const std::vector<float> values(drawn.begin(), drawn.end());
  const auto run = [&](Bench& bench, cpu::ConvolutionJob job, float rubbish) {
    std::fill_n(bench.scratch.take(cpu::Slot::work, 10 * room), 10 * room, rubbish);
    std::vector<float> result(room);
    job.input = job.weight = job.output = values.data();
    job.result = result.data();
    cpu::convolve(job, bench.workers, bench.scratch, bench.library);
    return result;
  };
  const auto check = [&](const Shape& input, const ops::Window& window) {
    for (const Direction direction : directions) {
      CAPTURE(to_string(input), direction);
      const cpu::ConvolutionJob job{{input, window.over(input, 64), window}, direction};
      std::vector<float> first;
      {
        Bench shared(3);
        REQUIRE(shared.workers.threads() == 3);
        first = run(shared, job, 0);
        const DeviceCounters warm{shared.scratch.allocations(), shared.library.plans()};
        CHECK_CLOSE(run(shared, job, std::nanf("")), first);
        CHECK(warm == DeviceCounters{shared.scratch.allocations(), shared.library.plans()});
      }
      Bench alone(1);
      if (alone.algorithm(job.sizes, direction) != Algorithm::onednn) {
        CHECK_CLOSE(run(alone, job, 0), first);
      }
    }
  };
  check({9, 12, 12, 32}, {3, 3, 1, 1});
  check({9, 12, 12, 24}, {3, 3, 1, 1});
  check({9, 20, 20, 3}, {7, 7, 2, 3});
  check({9, 12, 12, 40}, {3, 3, 2, 1});
  check({9, 12, 12, 40}, {});
}

}  // namespace millrace::testing
