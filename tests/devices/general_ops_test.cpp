#include <algorithm>
#include <cmath>

#include <catch2/matchers/catch_matchers_string.hpp>

#include "devices/support/rig.hpp"

namespace millrace::testing {

TEST_CASE("Multiply rounds once, also over its input", "[ops][general]") {
  FOR_EACH_TYPE_AND_PLACEMENT();
  Values left = grid_values(rig.many(), 1);
  const Values right = grid_values(rig.many(), 2);
  const TensorView output = rig.put(left, type);
  rig.run(ops::Multiply{output, rig.put(right, type), output});
  std::ranges::transform(left, right, left.begin(), std::multiplies{});
  CHECK_CLOSE(rig.get(output), rounded(left, type));
}

TEST_CASE("sigmoid and tanh are accurate near 0, saturate, and keep NaN", "[ops][general]") {
  FOR_EACH_TYPE_AND_PLACEMENT();
  const auto function = GENERATE(ops::SmoothActivation::sigmoid, ops::SmoothActivation::tanh);
  const bool is_tanh = function == ops::SmoothActivation::tanh;
  Values input = scaled(dense_values(301, 1), 4);
  input.insert(input.end(),
               {0, 1e-20, -1e-4, 0.249, 0.251, -9, 30, 1e4, -1e4, infinity, -infinity});
  input = rounded(input, type);
  Values expected;
  for (const double x : input) expected.push_back(is_tanh ? std::tanh(x) : 1 / (1 + std::exp(-x)));
  const TensorView output = rig.blank({std::ssize(input)}, type);
  rig.run(ops::Activate{rig.put(input, type), output, function});
  CHECK_CLOSE(rig.get(output), expected, once_rounded(type, {.relative = 6e-7}));

  const Values gradient = grid_values(std::ssize(input), 2);
  expected = rig.get(output);
  std::ranges::transform(expected, gradient, expected.begin(), [&](double y, double g) {
    return g * (is_tanh ? 1 - (y * y) : y * (1 - y));
  });
  const TensorView result = rig.blank(output.shape, type);
  rig.run(ops::ActivateGradient{output, rig.put(gradient, type), result, function});
  CHECK_CLOSE(rig.get(result), expected, once_rounded(type, {.relative = 3e-7}));

  const TensorView broken = rig.put({not_a_number}, type);
  rig.run(ops::Activate{broken, broken, function});
  CHECK(std::isnan(rig.get(broken)[0]));
}

TEST_CASE("Softmax and its gradient take any width, and large or masked logits", "[ops][general]") {
  FOR_EACH_TYPE_AND_PLACEMENT();
  const std::int64_t width = GENERATE(1, 10, 301);
  const Shape shape{11, width};
  Values logits = grid_values(shape.elements(), 1);
  for (std::int64_t i = 0; i < width; ++i) logits[i] -= 500;
  logits[width] = 1e4;
  if (width > 1) logits.back() = -infinity;
  logits = rounded(logits, type);
  const TensorView output = rig.put(logits, shape, type);
  rig.run(ops::Softmax{output, output});
  const Values gradient = grid_values(shape.elements(), 2);
  const TensorView result = rig.blank(shape, type);
  rig.run(ops::SoftmaxGradient{output, rig.put(gradient, shape, type), result});

  const Values found = rig.get(output);
  Values probabilities;
  Values slopes;
  for (std::int64_t start = 0; start < shape.elements(); start += width) {
    const double largest = *std::max_element(&logits[start], &logits[start] + width);
    double sum = 0;
    double weighted = 0;
    for (std::int64_t i = start; i < start + width; ++i) {
      sum += std::exp(logits[i] - largest);
      weighted += found[i] * gradient[i];
    }
    for (std::int64_t i = start; i < start + width; ++i) {
      probabilities.push_back(std::exp(logits[i] - largest) / sum);
      slopes.push_back(found[i] * (gradient[i] - weighted));
    }
  }
  CHECK_CLOSE(found, probabilities, once_rounded(type, {.relative = 1e-6}));
  CHECK_CLOSE(rig.get(result), slopes, once_rounded(type, {1e-7, 1e-6}));
}

TEST_CASE("CopyColumns leaves the other columns alone", "[ops][general]") {
  FOR_EACH_TYPE_AND_PLACEMENT();
  const std::int64_t count = GENERATE(1, 29);
  const std::int64_t rows = rig.many() / 29;
  const Values input = grid_values(rows * 37, 1);
  Values expected = grid_values(rows * 48, 2);
  const TensorView output = rig.put(expected, {rows, 48}, type);
  rig.run(ops::CopyColumns{rig.put(input, {rows, 37}, type), output, 3, 8, count});
  for (std::int64_t row = 0; row < rows; ++row) {
    std::copy_n(&input[(row * 37) + 3], count, &expected[(row * 48) + 8]);
  }
  CHECK_CLOSE(rig.get(output), expected);
}

TEST_CASE("SumAxis and RepeatAxis work along any axis", "[ops][general]") {
  FOR_EACH_TYPE_AND_PLACEMENT();
  const Shape shape =
      GENERATE(Shape{11, 301, 1}, Shape{3, 1, 5}, Shape{2, 131, 19}, Shape{2, 9, 301});
  const std::int64_t inner = shape[2];
  const auto place_in_sums = [&](std::int64_t i) {
    return (i / shape[1] / inner * inner) + (i % inner);
  };
  const Values input = grid_values(shape.elements(), 1);
  Values sums(shape[0] * inner);
  for (std::int64_t i = 0; i < shape.elements(); ++i) sums[place_in_sums(i)] += input[i] / 4;
  sums = rounded(sums, type);
  const TensorView summed = rig.blank({shape[0], inner}, type);
  rig.run(ops::SumAxis{rig.put(input, shape, type), summed, 0.25F});
  CHECK_CLOSE(rig.get(summed), sums);

  Values repeats(input.size());
  for (std::int64_t i = 0; i < shape.elements(); ++i) repeats[i] = -2 * sums[place_in_sums(i)];
  const TensorView repeated = rig.blank(shape, type);
  rig.run(ops::RepeatAxis{summed, repeated, -2});
  CHECK_CLOSE(rig.get(repeated), repeats);
}

TEST_CASE("the everyday ops name themselves and the tensor that does not fit", "[ops][general]") {
  Rig rig;
  const TensorView a = rig.blank({2, 3}, DType::f32);
  const TensorView b = rig.blank({2, 4}, DType::f32);
  const auto check_refused = [&](const auto& op, const std::string& start) {
    CHECK_THROWS_WITH(rig.run(op), Catch::Matchers::StartsWith(start));
  };
  check_refused(ops::Multiply{a, b, a}, "Multiply: right must be f32[2, 3]");
  check_refused(ops::Activate{a, b}, "Activate: output must be f32[2, 3]");
  check_refused(ops::ActivateGradient{a, a, b},
                "ActivateGradient: input_gradient must be f32[2, 3]");
  check_refused(ops::Softmax{a.reshaped({6}), a}, "Softmax: input must be a matrix");
  check_refused(ops::SoftmaxGradient{a, b, a}, "SoftmaxGradient: output_gradient must be");
  check_refused(ops::CopyColumns{a, b, 0, 2, 3},
                "CopyColumns: output must be a matrix with 3 columns");
  check_refused(ops::CopyColumns{a, b, -1, 0, 1}, "CopyColumns: input must be");
  check_refused(ops::SumAxis{a, a}, "SumAxis: input must be [outer, length, inner]");
  check_refused(ops::RepeatAxis{a, b.reshaped({2, 2, 2})}, "RepeatAxis: input must be f32[2, 2]");
}

}  // namespace millrace::testing
