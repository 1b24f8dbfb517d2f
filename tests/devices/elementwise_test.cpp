#include <algorithm>
#include <cmath>

#include <millrace/devices/random.hpp>

#include "devices/support/model_shapes.hpp"
#include "devices/support/rig.hpp"

namespace millrace::testing {
namespace {

Values dropped_out(Values values, const Values& keys, std::uint32_t site, float probability) {
  const std::size_t width = values.size() / keys.size();
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto key = static_cast<std::uint64_t>(static_cast<std::int64_t>(keys[i / width]));
    const std::size_t j = i % width;
    const auto half = static_cast<std::uint32_t>(Random(key).fork(site).at(j / 2) >> (j % 2 * 32));
    values[i] = half >= ops::dropout_threshold(probability) ? values[i] / (1.0 - probability) : 0;
  }
  return values;
}

void check_in_place(Rig& rig, std::int64_t count, DType type) {
  CAPTURE(count);
  const Values first = grid_values(count, 1);
  Values second = grid_values(count, 2);
  const TensorView left = rig.put(first, type);
  const TensorView right = rig.put(second, type);
  rig.run(ops::Add{left, right, left});
  rig.run(ops::Relu{left, left});
  rig.run(ops::ReluGradient{left, right, right});
  rig.run(ops::Convert{left, left, -2, 0.5});

  Values expected = sum_of(first, second);
  for (std::int64_t i = 0; i < count; ++i) {
    if (expected[i] <= 0) second[i] = 0;
    expected[i] = (std::max(expected[i], 0.0) * -2) + 0.5;
  }
  CHECK_CLOSE(rig.get(left), expected);
  CHECK_CLOSE(rig.get(right), second);
}

}  // namespace

TEST_CASE("elementwise ops agree with PyTorch", "[ops]") {
  FOR_EACH_TYPE_AND_PLACEMENT();
  const Fixture given = Fixture("ops")["elementwise"];
  const TensorView left = rig.put(given["left"], type);
  const TensorView right = rig.put(given["right"], type);
  const TensorView output = rig.blank(left.shape, type);

  rig.run(ops::Add{left, right, output});
  CHECK_CLOSE(rig.get(output), given["sum"].values());
  rig.run(ops::Relu{left, output});
  CHECK_CLOSE(rig.get(output), given["relu"].values());
  const TensorView gradient = rig.blank(left.shape, type);
  rig.run(ops::ReluGradient{output, right, gradient});
  CHECK_CLOSE(rig.get(gradient), given["relu_gradient"].values());
  rig.run(ops::Convert{rig.put(given["pixels"], DType::u8), output, 1 / (255 * 0.3081F),
                       -0.1307F / 0.3081F});
  CHECK_CLOSE(rig.get(output), given["normalised"].values(), once_rounded(type, {5e-7}));
}

TEST_CASE("elementwise ops work in place at any size", "[ops]") {
  FOR_EACH_TYPE_AND_PLACEMENT();
  for (const std::int64_t count : {std::int64_t{1}, std::int64_t{64}, rig.many()}) {
    check_in_place(rig, count, type);
  }
}

TEST_CASE("Zero clears any type", "[ops]") {
  FOR_EACH_PLACEMENT();
  for (const DType type : {DType::u8, DType::i32, DType::i64, DType::f16, DType::f64}) {
    const TensorView output = rig.blank({type == DType::f16 ? rig.many() : 37}, type);
    rig.run(ops::Zero{output});
    CHECK_CLOSE(rig.get(output), Values(output.elements(), 0));
  }
}

TEST_CASE("Convert goes from each type to each real type", "[ops]") {
  FOR_EACH_TYPE_AND_PLACEMENT();
  for (const DType from : {DType::u8, DType::i32, DType::f32, DType::bf16, DType::f16}) {
    if (!rig.device().supports(from)) continue;  // it shows as skipped where it is the `type`
    INFO("from " << to_string(from));
    Values values = dense_values(2051, 3);
    for (int i = 0; double& value : values) {
      value = from == DType::u8    ? i++ % 256
              : from == DType::i32 ? (5 * i++) - 5000
                                   : rounded(value, from);
    }
    const TensorView output = rig.blank({7, 293}, type);
    rig.run(ops::Convert{rig.put(values, from), output, 4});
    CHECK_CLOSE(rig.get(output), rounded(scaled(values, 4), type));
  }
}

TEST_CASE("16-bit types round to nearest even, overflow, and keep subnormals", "[ops]") {
  Rig rig;
  const auto through = [&](DType type, const Values& values) {
    const TensorView narrow = rig.blank({std::ssize(values)}, type);
    const TensorView wide = rig.blank(narrow.shape, DType::f32);
    rig.run(ops::Convert{rig.put(values), narrow});
    rig.run(ops::Convert{narrow, wide});
    CHECK(std::isnan(rig.get(narrow).back()));
    Values results = rig.get(wide);
    CHECK(std::isnan(results.back()));
    results.pop_back();
    return results;
  };
  CHECK_CLOSE(through(DType::f16, {2049, 2051, 2049.001, 65519, 65520, -1e9, -infinity, 0x1p-24,
                                   0x1p-25, 0x1.01p-25, 0x3p-25, 0x7ffp-25, not_a_number}),
              {2048, 2052, 2050, 65504, infinity, -infinity, -infinity, 0x1p-24, 0, 0x1p-24,
               0x1p-23, 0x1p-14});
  CHECK_CLOSE(through(supported(DType::bf16), {257, 259, 257.001, -511, 0x1.fe8p127, 0x1.ffp127,
                                               infinity, 0x1p-126, not_a_number}),
              {256, 260, 258, -512, 0x1.fep127, infinity, infinity, 0x1p-126});
}

TEST_CASE("Relu and its gradient let NaN through", "[ops]") {
  FOR_EACH_TYPE_AND_PLACEMENT();
  const TensorView values = rig.put({not_a_number, -infinity, infinity}, type);
  const TensorView gradient = rig.put({3, not_a_number, not_a_number}, type);
  rig.run(ops::Relu{values, values});
  rig.run(ops::ReluGradient{values, gradient, gradient});
  const Values output = rig.get(values);
  const Values passed = rig.get(gradient);
  CHECK(std::isnan(output[0]));
  CHECK(std::isnan(passed[2]));
  CHECK_CLOSE({output[1], output[2], passed[0], passed[1]}, {0, infinity, 3, 0});
}

TEST_CASE("Dropout draws the documented mask", "[ops]") {
  FOR_EACH_TYPE_AND_PLACEMENT();
  const Values keys{7, -3, 0x1p40};
  for (const Shape& shape :
       {Shape{3}, Shape{3, 64}, Shape{3, 5, 7}, Shape{3, rig.many() / 3 | 1}}) {
    INFO(to_string(shape));
    const Values values = grid_values(shape.elements(), 4);
    const TensorView input = rig.put(values, shape, type);
    const TensorView output = rig.blank(shape, type);
    const TensorView device_keys = rig.put(keys, DType::i64);
    rig.run(ops::Dropout{input, output, device_keys, 2, 0.3F});
    CHECK_CLOSE(rig.get(output), dropped_out(values, keys, 2, 0.3F), once_rounded(type, {0, 2e-7}));
    rig.run(ops::Dropout{input, input, device_keys, 0, 0});
    rig.run(ops::Dropout{input, input, device_keys, 5, 0.5F});
    CHECK_CLOSE(rig.get(input), dropped_out(values, keys, 5, 0.5F));
  }
}

TEST_CASE("elementwise ops and Dropout work at GPT-2's shape", "[full]") {
  skip_unless_gpu_or_full();
  using namespace gpt2_small;
  Rig rig;
  const DType type = usual_16_bit_type();
  check_in_place(rig, rows * width, type);

  const Values keys = scaled(dense_values(samples, 1), 0x1p50);
  const Values values = grid_values(rows * width, 4);
  const TensorView both = rig.put(values, {samples, length, width}, type);
  rig.run(ops::Dropout{both, both, rig.put(keys, DType::i64), 2, 0.1F});
  CHECK_CLOSE(rig.get(both), dropped_out(values, keys, 2, 0.1F), once_rounded(type, {0, 2e-7}));
}

TEST_CASE("Dropout drops at its rate, and independently at each site", "[ops]") {
  Rig rig;
  constexpr int count = 8000;
  const TensorView values = rig.put(Values(count, 1), {4, count / 4}, DType::f32);
  const TensorView keys = rig.put({0, 1, 2, 3}, DType::i64);
  double kept = 1;
  for (const std::uint32_t site : {0, 1}) {
    rig.run(ops::Dropout{values, values, keys, site, 0.25F});
    kept *= 0.75;
    const auto zeros = static_cast<double>(std::ranges::count(rig.get(values), 0.0));
    CHECK(std::abs((zeros / count) - (1 - kept)) < 4 * std::sqrt(kept * (1 - kept) / count));
  }
}

}  // namespace millrace::testing
