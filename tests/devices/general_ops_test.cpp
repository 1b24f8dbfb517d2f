#include <algorithm>
#include <cmath>

#include <catch2/matchers/catch_matchers_string.hpp>

#include "devices/support/rig.hpp"

namespace millrace::testing {
namespace {

/// Where element `index` of `wide` lies in a tensor of `shape` that is broadcast to it.
std::int64_t broadcast_place(std::int64_t index, const Shape& wide, const Shape& shape) {
  std::int64_t place = 0;
  std::int64_t stride = 1;
  for (int axis = -1; axis >= -shape.rank(); --axis) {
    place += index % wide[axis] % shape[axis] * stride;
    index /= wide[axis];
    stride *= shape[axis];
  }
  return place;
}

}  // namespace

TEST_CASE("Binary rounds once, also over its input", "[ops][general]") {
  FOR_EACH_TYPE_AND_PLACEMENT();
  Values left = grid_values(rig.many(), 1);
  const Values right = grid_values(rig.many(), 2);
  const TensorView output = rig.put(left, type);
  rig.run(ops::Binary{output, rig.put(right, type), output, ops::BinaryFunction::multiply});
  std::ranges::transform(left, right, left.begin(), std::multiplies{});
  CHECK_CLOSE(rig.get(output), rounded(left, type));
}

TEST_CASE("Binary broadcasts either input along any axes", "[ops][general]") {
  FOR_EACH_TYPE_AND_PLACEMENT();
  const std::int64_t rows = rig.many() / 4000;
  const auto [left, right, wide] =
      GENERATE_COPY(table<Shape, Shape, Shape>({{{rows, 2, 2101}, {rows, 1, 1}, {rows, 2, 2101}},
                                                {{}, {3, 1100}, {3, 1100}},
                                                {{2, 1, 3, 1, 5}, {4, 1, 2, 1}, {2, 4, 3, 2, 5}},
                                                {{1}, {}, {1, 1}}}));
  const Values a = grid_values(left.elements(), 1);
  const Values b = grid_values(right.elements(), 2);
  Values expected;
  for (std::int64_t i = 0; i < wide.elements(); ++i) {
    expected.push_back(a[broadcast_place(i, wide, left)] - b[broadcast_place(i, wide, right)]);
  }
  const TensorView output = rig.blank(wide, type);
  rig.run(ops::Binary{rig.put(a, left, type), rig.put(b, right, type), output,
                      ops::BinaryFunction::subtract});
  CHECK_CLOSE(rig.get(output), expected);
}

TEST_CASE("a NaN passes through every function and reduction", "[ops][general]") {
  FOR_EACH_TYPE();
  const TensorView broken = rig.put({not_a_number}, type);
  const TensorView one = rig.put({1}, type);
  const auto gives_nan = [&](auto op) {
    op.output = rig.blank(op.output.shape, type);
    rig.run(ops::Zero{op.output});
    rig.run(op);
    return std::isnan(rig.get(op.output)[0]);
  };
  for (int kind = 0; kind <= ops::UnaryFunction::tanh; ++kind) {
    CHECK(
        gives_nan(ops::Unary{broken, one, {static_cast<ops::UnaryFunction::Kind>(kind), 0.5F, 2}}));
  }
  for (int kind = 0; kind < static_cast<int>(ops::BinaryFunction::equal); ++kind) {
    CHECK(gives_nan(ops::Binary{broken, one, one, static_cast<ops::BinaryFunction>(kind)}));
    CHECK(gives_nan(ops::Binary{one, broken, one, static_cast<ops::BinaryFunction>(kind)}));
  }
  Values values = grid_values(82, 1);
  values[34] = not_a_number;
  for (const auto reduction : {ops::Reduction::maximum, ops::Reduction::minimum}) {
    for (const std::int64_t inner : {1, 2}) {
      CHECK(gives_nan(ops::Reduce{
          rig.put(values, {1, 82 / inner, inner}, type), {nullptr, {1, inner}}, reduction}));
    }
  }
}

TEST_CASE("GELU, SiLU, softplus and exp are accurate from tail to tail", "[ops][general]") {
  Rig rig;
  Values input;
  for (int i = -800; i <= 800; ++i) input.push_back(i / 64.0);
  input.insert(input.end(), {-1e30, -1e4, -80, 79, 81, 88.625, 89, 1e4, 1e30});
  input = rounded(input, DType::f32);
  const auto check = [&](ops::UnaryFunction::Kind kind, double (*exact)(double)) {
    CAPTURE(kind);
    Values expected(input.size());
    std::ranges::transform(input, expected.begin(), exact);
    const TensorView values = rig.put(input);
    rig.run(ops::Unary{values, values, {kind}});
    CHECK_CLOSE(rig.get(values), rounded(expected, DType::f32), {1e-7, 6e-7});
  };
  check(ops::UnaryFunction::gelu, [](double x) { return x * std::erfc(-x / std::sqrt(2.0)) / 2; });
  check(ops::UnaryFunction::silu, [](double x) { return x / (1 + std::exp(-x)); });
  check(ops::UnaryFunction::softplus,
        [](double x) { return x > 50 ? x : std::log1p(std::exp(x)); });
  check(ops::UnaryFunction::exp, [](double x) { return std::exp(x); });
}

TEST_CASE("sigmoid and tanh are accurate near 0, saturate, and keep NaN", "[ops][general]") {
  FOR_EACH_TYPE_AND_PLACEMENT();
  const ops::UnaryFunction function{
      GENERATE(ops::UnaryFunction::sigmoid, ops::UnaryFunction::tanh)};
  const bool is_tanh = function.kind == ops::UnaryFunction::tanh;
  Values input = scaled(dense_values(301, 1), 4);
  input.insert(input.end(),
               {0, 1e-20, -1e-4, 0.249, 0.251, -9, 30, 1e4, -1e4, infinity, -infinity});
  input = rounded(input, type);
  Values expected;
  for (const double x : input) expected.push_back(is_tanh ? std::tanh(x) : 1 / (1 + std::exp(-x)));
  const TensorView output = rig.blank({std::ssize(input)}, type);
  rig.run(ops::Unary{rig.put(input, type), output, function});
  CHECK_CLOSE(rig.get(output), expected, once_rounded(type, {.relative = 6e-7}));

  const Values gradient = grid_values(std::ssize(input), 2);
  expected = rig.get(output);
  std::ranges::transform(expected, gradient, expected.begin(), [&](double y, double g) {
    return g * (is_tanh ? 1 - (y * y) : y * (1 - y));
  });
  const TensorView result = rig.blank(output.shape, type);
  rig.run(ops::UnaryGradient{output, rig.put(gradient, type), result, function});
  CHECK_CLOSE(rig.get(result), expected, once_rounded(type, {.relative = 3e-7}));

  const TensorView broken = rig.put({not_a_number}, type);
  rig.run(ops::Unary{broken, broken, function});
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

TEST_CASE("StridedCopy leaves the rest of its output alone", "[ops][general]") {
  FOR_EACH_TYPE_AND_PLACEMENT();
  const auto [width, first, count] = GENERATE(table<std::int64_t, std::int64_t, std::int64_t>(
      {{37, 3, 1}, {37, 3, 29}, {37, 8, 16}, {40, 8, 32}, {40, 4, 12}}));
  const std::int64_t rows = rig.many() / 29;
  const Values input = grid_values(rows * width, 1);
  Values expected = grid_values(rows * 48, 2);
  const TensorView output = rig.put(expected, type);
  rig.run(ops::StridedCopy{
      rig.put(input, type), output, {rows, count}, {{width, 1}, first}, {{48, 1}, 8}});
  for (std::int64_t row = 0; row < rows; ++row) {
    std::copy_n(&input[(row * width) + first], count, &expected[(row * 48) + 8]);
  }
  CHECK_CLOSE(rig.get(output), expected);
}

TEST_CASE("Reduce works along any axis, and StridedCopy repeats along it", "[ops][general]") {
  FOR_EACH_TYPE_AND_PLACEMENT();
  // A GPU cuts the last two into parts.
  const Shape shape = GENERATE(Shape{11, 301, 1}, Shape{3, 1, 5}, Shape{2, 131, 19},
                               Shape{2, 9, 301}, Shape{2, 8201, 1}, Shape{2, 1001, 9});
  const Shape narrow = shape.with(1, 1);
  const Values input = grid_values(shape.elements(), 1);
  Values sums(narrow.elements());
  Values largest(sums.size(), -infinity);
  Values least(sums.size(), infinity);
  for (std::int64_t i = 0; i < shape.elements(); ++i) {
    const std::int64_t place = broadcast_place(i, shape, narrow);
    sums[place] += input[i];
    largest[place] = std::max(largest[place], input[i]);
    least[place] = std::min(least[place], input[i]);
  }
  const TensorView values = rig.put(input, shape, type);
  const TensorView result = rig.blank({shape[0], shape[2]}, type);
  rig.run(ops::Reduce{values, result, ops::Reduction::maximum});
  CHECK_CLOSE(rig.get(result), largest);
  rig.run(ops::Reduce{values, result, ops::Reduction::minimum});
  CHECK_CLOSE(rig.get(result), least);
  rig.run(ops::Reduce{values, result, ops::Reduction::sum, 0.25F});
  sums = rounded(scaled(sums, 0.25), type);
  CHECK_CLOSE(rig.get(result), sums);

  Values repeats;
  for (std::int64_t i = 0; i < shape.elements(); ++i) {
    repeats.push_back(sums[broadcast_place(i, shape, narrow)]);
  }
  rig.run(ops::StridedCopy{
      result, values, shape, {ops::broadcast_strides(narrow, shape)}, {ops::strides_of(shape)}});
  CHECK_CLOSE(rig.get(values), repeats);
}

TEST_CASE("batched products round once, with either factor transposed", "[ops][general]") {
  FOR_EACH_TYPE_AND_PLACEMENT();
  const int transposed = GENERATE(0, 1, 2);
  // The second has more batches than a GPU's grid, and the third is shared among a CPU's threads.
  const auto [batches, rows, depth, columns] =
      GENERATE(table<std::int64_t, std::int64_t, std::int64_t, std::int64_t>(
          {{3, 5, 19, 7}, {65'537, 1, 2, 1}, {2, 190, 180, 181}}));
  if (batches != 3 && (needs_small_sizes() || placement == Placement::unaligned)) return;
  const Values left = grid_values(batches * rows * depth, 1);
  const Values right = grid_values(batches * depth * columns, 2);
  Values expected(batches * rows * columns);
  for (std::int64_t i = 0; i < std::ssize(expected); ++i) {
    const double* a = &left[i / columns / rows * rows * depth];
    const double* b = &right[i / columns / rows * depth * columns];
    const std::int64_t row = i / columns % rows;
    const std::int64_t column = i % columns;
    double sum = 0;
    for (std::int64_t k = 0; k < depth; ++k) {
      sum += a[transposed == 1 ? (k * rows) + row : (row * depth) + k] *
             b[transposed == 2 ? (column * depth) + k : (k * columns) + column];
    }
    expected[i] = sum;
  }
  const TensorView output = rig.blank({batches, rows, columns}, type);
  rig.run(ops::BatchedMatmul{
      rig.put(left, transposed == 1 ? Shape{batches, depth, rows} : Shape{batches, rows, depth},
              type),
      rig.put(right,
              transposed == 2 ? Shape{batches, columns, depth} : Shape{batches, depth, columns},
              type),
      output, transposed == 1, transposed == 2});
  CHECK_CLOSE(rig.get(output), rounded(expected, type));
}

TEST_CASE("an index outside its axis takes NaN, and scatters nothing", "[ops][general]") {
  FOR_EACH_TYPE_AND_PLACEMENT();
  const TensorView indices = rig.put({1, -1, 1, 2}, {1, 4, 1}, DType::i32);
  const TensorView taken = rig.blank(indices.shape, type);
  rig.run(ops::TakeAlongAxis{rig.put({5, 6}, {1, 2, 1}, type), indices, taken});
  const Values found = rig.get(taken);
  CHECK((found[0] == 6 && std::isnan(found[1]) && found[2] == 6 && std::isnan(found[3])));
  const TensorView sums = rig.put({1, 1}, {1, 2, 1}, DType::f32);
  rig.run(ops::ScatterAdd{taken, indices, sums});
  CHECK_CLOSE(rig.get(sums), Values{1, 13});
}

TEST_CASE("the general ops name themselves and the tensor that does not fit", "[ops][general]") {
  Rig rig;
  const TensorView a = rig.blank({2, 3}, DType::f32);
  const TensorView b = rig.blank({2, 4}, DType::f32);
  const auto check_refused = [&](const auto& op, const std::string& start) {
    CHECK_THROWS_WITH(rig.run(op), Catch::Matchers::StartsWith(start));
  };
  check_refused(ops::Binary{a, b, a}, "Binary: right must be of a type and shape that broadcast");
  check_refused(ops::Unary{a, b}, "Unary: output must be f32[2, 3]");
  check_refused(ops::UnaryGradient{a, a, b}, "UnaryGradient: input_gradient must be f32[2, 3]");
  check_refused(ops::Softmax{a.reshaped({6}), a}, "Softmax: input must be a matrix");
  check_refused(ops::SoftmaxGradient{a, b, a}, "SoftmaxGradient: output_gradient must be");
  check_refused(ops::StridedCopy{a, b, {2, 3}, {{3, 1}}, {{4, 1}, 2}},
                "StridedCopy: output must be a tensor that holds the block of [2, 3]");
  check_refused(ops::StridedCopy{a, b, {1}, {{1}, -1}}, "StridedCopy: input must be");
  check_refused(ops::Reduce{a, a}, "Reduce: input must be [outer, length, inner]");
  const TensorView c = b.reshaped({2, 2, 2});
  const TensorView d = a.reshaped({2, 3, 1});
  check_refused(ops::Reduce{c, a}, "Reduce: output must be f32[2, 2]");
  check_refused(ops::BatchedMatmul{c, d, c}, "BatchedMatmul: right must be f32[2, 2, 2]");
  check_refused(ops::BatchedMatmul{c, c, c, true, true}, "BatchedMatmul: only one factor");
  check_refused(ops::TakeAlongAxis{c, c, c}, "TakeAlongAxis: indices must be i32[2, 2, 2]");
  check_refused(ops::ScatterAdd{c, c, d}, "ScatterAdd: sums must be f32[2, 3, 2]");
}

}  // namespace millrace::testing
