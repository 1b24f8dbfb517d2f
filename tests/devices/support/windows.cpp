#include "devices/support/windows.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace millrace::testing {

void for_each_tap(const Shape& input, const ops::Window& window,
                  const std::function<void(std::int64_t, std::int64_t, std::int64_t)>& body) {
  const auto places = [&](int axis, int taps) {
    return ((input[axis] + (2 * window.padding) - ((taps - 1) * window.dilation) - 1) /
            window.stride) +
           1;
  };
  const std::int64_t rows = places(1, window.height);
  const std::int64_t columns = places(2, window.width);
  for (std::int64_t pixel = 0; pixel < input[0] * rows * columns; ++pixel) {
    const std::int64_t sample = pixel / (rows * columns);
    for (int tap = 0; tap < window.height * window.width; ++tap) {
      const std::int64_t y = (pixel / columns % rows * window.stride) +
                             (tap / window.width * window.dilation) - window.padding;
      const std::int64_t x = (pixel % columns * window.stride) +
                             (tap % window.width * window.dilation) - window.padding;
      if (y < 0 || y >= input[1] || x < 0 || x >= input[2]) continue;
      body((((sample * input[1]) + y) * input[2]) + x, pixel, tap);
    }
  }
}

ConvolutionCase::ConvolutionCase(const Shape& input_shape, std::int64_t out,
                                 const ops::Window& window, const Draw& draw, std::int64_t distinct)
    : window(window),
      input_shape(input_shape),
      weight_shape{out, window.height, window.width, input_shape[3] / window.groups},
      output_shape(window.over(input_shape, out)),
      batch(input_shape[0], distinct),
      input(draw(batch.distinct(input_shape).elements(), 1)),
      weight(draw(weight_shape.elements(), 2)),
      output_gradient(draw(batch.distinct(output_shape).elements(), 3)),
      output(output_gradient.size()),
      input_gradient(input.size()),
      weight_gradient(weight.size()) {
  const std::int64_t in = weight_shape[3];
  const std::int64_t pixels = input_shape[1] * input_shape[2];
  const Shape samples = batch.distinct(input_shape);
  for_each_tap(samples, window, [&](std::int64_t from, std::int64_t to, std::int64_t tap) {
    const double copies = batch.copies()[from / pixels];
    for (std::int64_t o = 0; o < out; ++o) {
      const std::int64_t group = (from * window.groups) + (o * window.groups / out);
      const double* x = &input[group * in];
      double* dx = &input_gradient[group * in];
      const std::int64_t row = ((o * window.height * window.width) + tap) * in;
      const double* w = &weight[row];
      double* dw = &weight_gradient[row];
      const double gradient = output_gradient[(to * out) + o];
      double sum = 0;
      for (std::int64_t i = 0; i < in; ++i) {
        sum += x[i] * w[i];
        dx[i] += gradient * w[i];
        dw[i] += copies * gradient * x[i];
      }
      output[(to * out) + o] += sum;
    }
  });
}

void ConvolutionCase::check(Rig& rig, DType type, double error) const {
  INFO(to_string(input_shape) << " with " << to_string(weight_shape) << ", " << to_string(window));
  const auto tolerance = [&](const Values& expected, DType rounding) {
    const double squares =
        std::inner_product(expected.begin(), expected.end(), expected.begin(), 0.0);
    const double typical = std::sqrt(squares / static_cast<double>(expected.size()));
    return once_rounded(rounding, {error * typical});
  };
  const TensorView x = batch.put(rig, input, input_shape, type);
  const TensorView w = rig.put(weight, weight_shape, type);
  const TensorView dy = batch.put(rig, output_gradient, output_shape, type);

  const TensorView y = batch.blank(rig, output_shape, type);
  rig.run(ops::Convolution{x, w, {}, y, window});
  CHECK_BATCH(batch, rig, y, output, tolerance(output, type));

  const TensorView dx = batch.blank(rig, input_shape, type);
  rig.run(ops::ConvolutionInputGradient{dy, w, dx, window});
  CHECK_BATCH(batch, rig, dx, input_gradient, tolerance(input_gradient, type));

  const TensorView so_far = batch.put(rig, input, input_shape, type);
  const Values sum = sum_of(rounded(input, type), input_gradient);
  rig.run(ops::ConvolutionInputGradient{dy, w, so_far, window, true});
  Tolerance added = tolerance(sum, type);
  if (window.groups > 1 && rig.device().kind() != DeviceKind::cpu) {
    // It may have rounded the gradient first.
    const auto [least, most] = std::ranges::minmax(input_gradient);
    added.absolute += once_rounded(type, {}).relative * std::max(-least, most);
  }
  CHECK_BATCH(batch, rig, so_far, sum, added);

  const TensorView dw = rig.blank(weight_shape, DType::f32);
  const DType rounding = rig.device().kind() == DeviceKind::cpu ? DType::f32 : type;
  for (const int pass : {1, 2}) {
    rig.run(ops::ConvolutionParameterGradient{dy, x, dw, {}, window, pass > 1});
    const Values expected = scaled(weight_gradient, pass);
    CHECK_CLOSE(rig.get(dw), expected, tolerance(expected, rounding));
  }
}

}  // namespace millrace::testing
