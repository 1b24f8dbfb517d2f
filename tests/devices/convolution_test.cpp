#include <algorithm>
#include <cmath>

#include <catch2/generators/catch_generators_range.hpp>

#include "devices/support/model_shapes.hpp"
#include "devices/support/windows.hpp"

namespace millrace::testing {
namespace {

// Winograd's algorithms, which a back end may use, are not exact even on a grid of values.
constexpr double error = 2e-5;

}  // namespace

TEST_CASE("convolutions and their gradients agree with plain loops", "[ops][images]") {
  FOR_EACH_TYPE();
  static const std::vector<ConvolutionCase> cases{
      {{1, 1, 1, 1}, 1, {}},
      {{2, 9, 11, 3}, 8, {7, 7, 2, 3}},  // the stems
      {{2, 6, 5, 3}, 16, {3, 3, 1, 1}},
      {{3, 5, 7, 5}, 7, {3, 3, 1, 1}},  // odd channel counts
      {{1, 5, 4, 1}, 19, {3, 3, 1, 0}},
      {{2, 6, 7, 8}, 16, {3, 3, 2, 1}},
      {{2, 4, 5, 8}, 16, {1, 1, 2, 0}},  // some inputs meet no window
      {{2, 3, 3, 17}, 9, {}},
      {{1, 7, 8, 4}, 5, {2, 5, 3, 1}},
      {{1, 2, 3, 2}, 3, {1, 1, 1, 2}},    // some windows meet no input
      {{3, 1, 1, 16}, 16, {3, 3, 1, 1}},  // some taps meet only padding
      {{3, 2, 2, 16}, 8, {3, 3, 1, 1}},
      {{2, 2, 2, 8}, 16, {3, 3, 2, 1}},
      {{2, 4, 4, 16}, 16, {3, 3, 1, 1}}};
  for (const ConvolutionCase& each : cases) each.check(rig, type, error);
}

TEST_CASE("convolutions of few channels agree with plain loops, by any window", "[ops][images]") {
  FOR_EACH_TYPE();
  // A GPU folds them.
  static const std::vector<ConvolutionCase> cases{
      {{2, 8, 12, 3}, 16, {4, 4, 4, 0}},  // patches
      {{2, 32, 48, 3}, 24, {16, 16, 16, 0}},
      {{2, 9, 11, 3}, 5, {4, 4, 4, 0}},  // with rows and columns left over
      {{2, 9, 10, 3}, 8, {2, 2, 3, 0}},  // strides larger than the window
      {{1, 11, 9, 2}, 3, {2, 3, 5, 1}},
      {{2, 7, 9, 3}, 8, {5, 2, 2, 1}},  // not square
      {{2, 4, 9, 7}, 9, {1, 5, 1, 0}},
      {{2, 11, 13, 3}, 5, {5, 2, 3, 1}},
      {{1, 6, 3, 3}, 8, {3, 1, 2, 1}},   // one column, which is padded instead
      {{1, 2, 2, 1}, 2, {2, 2, 1, 3}}};  // some windows meet no input
  for (const ConvolutionCase& each : cases) each.check(rig, type, error);
}

TEST_CASE("convolutions with groups and dilation agree with plain loops", "[ops][images]") {
  FOR_EACH_TYPE();
  static const std::vector<ConvolutionCase> cases{
      {{2, 7, 8, 8}, 16, {3, 3, 1, 2, 2}},
      {{2, 9, 8, 3}, 5, {3, 2, 2, 1, 3}},        // few channels, which a GPU pads
      {{2, 3, 3, 16}, 8, {3, 3, 1, 6, 6}},       // all taps but one meet only padding
      {{2, 6, 5, 16}, 16, {3, 3, 1, 1, 1, 16}},  // depthwise
      {{2, 7, 7, 5}, 10, {5, 5, 2, 2, 1, 5}},    // with two filters for each channel
      {{2, 5, 4, 32}, 16, {3, 3, 2, 1, 1, 2}},
      {{2, 3, 4, 6}, 9, {1, 1, 1, 0, 1, 3}},
      {{1, 8, 7, 12}, 12, {3, 3, 1, 2, 2, 3}}};
  for (const ConvolutionCase& each : cases) each.check(rig, type, error);
}

TEST_CASE("dilated convolutions agree with plain loops, by any stride", "[ops][images]") {
  skip_on_mocks();
  Rig rig;
  const int stride = GENERATE(1, 2, 3, 4);
  const int dilation = GENERATE(2, 3, 4);
  const int padding = GENERATE(0, 1, 7);
  for (const int channels : {3, 32}) {
    ConvolutionCase({2, 10, 13, channels}, 32, {3, 3, stride, padding, dilation})
        .check(rig, DType::f32, error);
  }
}

TEST_CASE("1x1 convolutions round their sums once", "[ops][images]") {
  FOR_EACH_16_BIT_TYPE();
  // Each shape is planned apart, and a GPU may choose another engine for each.
  for (const int channels : {8, 16, 24, 32, 40, 48}) {
    ConvolutionCase({2, 5, 4, channels}, 16, {}).check(rig, type, error);
  }
}

TEST_CASE("wide convolutions agree with plain loops", "[ops][images]") {
  skip_on_mocks();
  FOR_EACH_TYPE();
  // These sizes are chosen for the CPU's algorithms.
  static const std::vector<ConvolutionCase> cases{
      {{3, 7, 11, 32}, 64, {3, 3, 1, 1}},  // Winograd's tiles of 4, some cut off
      {{5, 6, 6, 64}, 32, {3, 3, 1, 1}},   // tiles of 3
      {{2, 10, 9, 32}, 32, {3, 3, 1, 0}},  // other paddings
      {{2, 6, 6, 32}, 32, {3, 3, 1, 3}},
      {{7, 2, 2, 96}, 150, {3, 3, 1, 1}},  // several blocks of rows, depth and columns
      {{9, 5, 4, 300}, 37, {3, 3, 2, 1}},
      {{5, 23, 21, 3}, 20, {7, 7, 2, 3}},  // several groups of pixels
      {{3, 14, 15, 40}, 48, {}}};
  for (const ConvolutionCase& each : cases) each.check(rig, type, error);
}

TEST_CASE("convolutions agree with plain loops at the ResNets' shapes", "[full][images]") {
  skip_unless_gpu_or_full();
  const auto [input, out, window] = GENERATE(from_range(resnet_shapes().convolutions));
  // The longest sum is a weight's gradient over all pixels, or else an input's over all taps.
  const std::int64_t terms = std::max(window.over(input, 1).elements(),
                                      std::max(input[3], out) * window.height * window.width);
  // Copies share their rounding errors, which then do not average out. So small images need more
  // that differ.
  const std::int64_t distinct = std::max(distinct_images, 256 / (input[1] * input[2]));
  const ConvolutionCase layer(input, out, window, exact_draw(2 * terms), distinct);
  for (const DType type : {DType::f16, DType::bf16}) {
    INFO(to_string(type));
    Rig rig;
    if (rig.device().supports(type)) layer.check(rig, type, error);
  }
}

TEST_CASE("f32 convolutions keep their bits, and are planned once", "[ops][images]") {
  Rig rig;
  // TF32 would miss by about 1e-3.
  const ConvolutionCase layer({2, 5, 5, 16}, 8, {3, 3, 1, 1}, dense_values);
  layer.check(rig, DType::f32, error);
  const std::int64_t plans = rig.device().counters().plans;
  layer.check(rig, DType::f32, error);
  CHECK(rig.device().counters().plans == plans);
}

TEST_CASE("a convolution adds its bias, whose gradient is a sum over pixels", "[ops][images]") {
  FOR_EACH_TYPE();
  const auto [shape, out, window] = GENERATE(table<Shape, std::int64_t, ops::Window>(
      {{{2, 4, 3, 3}, 5, {3, 3, 1, 1}},  // few channels in, and an odd number out
       {{2, 8, 8, 3}, 11, {4, 4, 4, 0}},
       {{2, 4, 3, 3}, 8, {3, 3, 1, 1}},
       {{2, 4, 3, 8}, 13, {3, 3, 1, 1}},
       {{2, 4, 3, 16}, 16, {}},  // 1x1
       {{2, 4, 3, 24}, 8, {}},
       {{2, 4, 3, 17}, 9, {}}}));
  CAPTURE(to_string(shape), out, to_string(window));
  const ConvolutionCase layer(shape, out, window);
  const Values bias = grid_values(out, 4);
  Values expected = layer.output;
  Values sums(out);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    expected[i] += bias[i % out];
    sums[i % out] += layer.output_gradient[i];
  }
  const TensorView input = rig.put(layer.input, layer.input_shape, type);
  const TensorView output = rig.blank(layer.output_shape, type);
  rig.run(ops::Convolution{input, rig.put(layer.weight, layer.weight_shape, type),
                           rig.put(bias, type), output, layer.window});
  CHECK_CLOSE(rig.get(output), expected, once_rounded(type, {1e-4}));

  const TensorView gradient = rig.put(layer.output_gradient, layer.output_shape, type);
  const TensorView bias_gradient = rig.blank({out}, DType::f32);
  rig.run(ops::ConvolutionParameterGradient{gradient, input, {}, {}, layer.window});
  for (const int pass : {1, 2}) {
    rig.run(ops::ConvolutionParameterGradient{
        gradient, input, {}, bias_gradient, layer.window, pass > 1});
    CHECK_CLOSE(rig.get(bias_gradient), scaled(sums, pass));
  }
}

TEST_CASE("a NaN passes through a convolution, and stays in its sample", "[ops][images]") {
  FOR_EACH_TYPE();
  ConvolutionCase layer({2, 4, 4, 8}, 8, {3, 3, 1, 1});
  layer.input[0] = not_a_number;
  const TensorView output = rig.blank(layer.output_shape, type);
  rig.run(ops::Convolution{rig.put(layer.input, layer.input_shape, type),
                           rig.put(layer.weight, layer.weight_shape, type),
                           {},
                           output,
                           layer.window});
  const Values results = rig.get(output);
  CHECK(std::all_of(results.begin(), results.begin() + 16, [](double v) { return std::isnan(v); }));
  CHECK_CLOSE(Values(results.begin() + 128, results.end()),
              Values(layer.output.begin() + 128, layer.output.end()), once_rounded(type, {1e-4}));
}

}  // namespace millrace::testing
