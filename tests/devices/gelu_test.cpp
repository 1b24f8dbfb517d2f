#include <cmath>
#include <numbers>

#include "devices/support/model_shapes.hpp"
#include "devices/support/repeated_batch.hpp"

namespace millrace::testing {
namespace {

struct PlainGelu {
  /// With a tanh that misses by the share `tanh_error`.
  PlainGelu(ops::Gelu form, double x, double tanh_error = 0) {
    if (form == ops::Gelu::exact) {
      const double below = std::erfc(-x / std::numbers::sqrt2) / 2;
      value = x * below;
      slope = below + (x * std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi));
      return;
    }
    const double root = std::sqrt(2 / std::numbers::pi);
    const double tanh = std::tanh(root * (x + (0.044715 * x * x * x))) * (1 + tanh_error);
    value = x * (1 + tanh) / 2;
    slope = ((1 + tanh) + (x * (1 - (tanh * tanh)) * root * (1 + (3 * 0.044715 * x * x)))) / 2;
  }

  double value, slope;
};

ops::Gelu any_gelu() {
  return GENERATE(ops::Gelu::tanh, ops::Gelu::exact);
}

/// Rows, the depth of the product, and the width under GELU.
const std::vector<Shape> small_gelus{{1, 1, 1}, {5, 7, 3}, {1, 16, 64}, {9, 8, 32}, {34, 24, 41}};

/// left [rows, depth] times right [depth, columns], whose steps are given.
Values gelu_product(const Shape& shape, const Values& left, const Values& right,
                    std::int64_t depth_step, std::int64_t column_step) {
  const std::int64_t depth = shape[1];
  const std::int64_t columns = shape[2];
  Values result(shape[0] * columns);
  for (std::int64_t i = 0; i < std::ssize(result); ++i) {
    for (std::int64_t k = 0; k < depth; ++k) {
      result[i] +=
          left[(i / columns * depth) + k] * right[(k * depth_step) + (i % columns * column_step)];
    }
  }
  return result;
}

/// GELU's input may be rounded on the way too, which moves the result by up to 1.13 times as much.
/// f32 must not use a GPU's own tanh.
Tolerance gelu_tolerance(DType type) {
  const double step = once_rounded(type, {}).relative;
  return once_rounded(type, {2e-6 + (2 * step), 2e-6 + (2 * step)});
}

// cuBLASLt's epilogues may differ from that in two ways, and each value gets the slack that they
// make at its own input:
// - They may add the bias to a rounded product: see `twice_rounded`. Where the two nearly cancel,
//   that is many steps of the sum.
// - They may use the GPU's tanh instruction, which is good to 2^-11. That is a whole half step of
//   f16, and GELU's slope multiplies it by about x^3 / 9.
constexpr double gpu_tanh_error = 0x1p-11;

bool uses_real_epilogue(const TensorView& result) {
  return on_real_gpus() && result.type != DType::f32 && result.shape[1] % 8 == 0;
}

/// `weight_scale` keeps a deep product within GELU's bend.
void check_gelu(Rig& rig, const RepeatedBatch& batch, const Shape& shape, DType type,
                ops::Gelu form, bool has_bias, double weight_scale = 0.25) {
  CAPTURE(to_string(shape), has_bias);
  const Values input = grid_values(batch.distinct() * shape[1], 1);
  const Values weight = scaled(grid_values(shape[2] * shape[1], 2), weight_scale);
  const Values bias = has_bias ? grid_values(shape[2], 3) : Values(shape[2]);
  const Values product = gelu_product(batch.distinct(shape), input, weight, 1, shape[1]);
  const TensorView kept = batch.blank(rig, {shape[0], shape[2]}, type);
  const bool has_slack = uses_real_epilogue(kept);
  Values before;
  Values before_slack;
  Values expected;
  Values slack;
  for (std::size_t i = 0; i < product.size(); ++i) {
    const double sum = product[i] + bias[i % bias.size()];
    before.push_back(rounded(sum, type));
    expected.push_back(PlainGelu(form, sum).value);
    if (!has_slack) continue;
    const double other = twice_rounded(product[i], bias[i % bias.size()], type);
    before_slack.push_back(std::abs(other - before.back()));
    slack.push_back(std::abs(PlainGelu(form, other).value - PlainGelu(form, before.back()).value) +
                    std::abs(PlainGelu(form, sum, gpu_tanh_error).value - expected.back()));
  }
  ops::LinearGelu op{batch.put(rig, input, {shape[0], shape[1]}, type),
                     rig.put(weight, {shape[2], shape[1]}, type),
                     has_bias ? rig.put(bias, type) : TensorView{}};
  op.form = form;
  for (const TensorView& before_gelu : {TensorView{}, kept}) {
    op.output = batch.blank(rig, kept.shape, type);
    op.before_gelu = before_gelu;
    rig.run(op);
    CHECK_BATCH(batch, rig, op.output, expected, gelu_tolerance(type), slack);
  }
  CHECK_BATCH(batch, rig, kept, before, {}, before_slack);
}

void check_gelu_gradient(Rig& rig, const RepeatedBatch& batch, const Shape& shape, DType type,
                         ops::Gelu form) {
  INFO(to_string(shape));
  const Values gradient = grid_values(batch.distinct() * shape[1], 1);
  const Values weight = scaled(grid_values(shape[1] * shape[2], 2), 0.0625);
  const Values before = scaled(grid_values(batch.distinct() * shape[2], 3), 2);
  const Values product = gelu_product(batch.distinct(shape), gradient, weight, shape[2], 1);
  const TensorView result = batch.blank(rig, {shape[0], shape[2]}, type);
  Values expected;
  Values slack;
  for (std::size_t i = 0; i < before.size(); ++i) {
    expected.push_back(product[i] * PlainGelu(form, before[i]).slope);
    slack.push_back(std::abs((product[i] * PlainGelu(form, before[i], gpu_tanh_error).slope) -
                             expected.back()));
  }
  if (!uses_real_epilogue(result)) slack.clear();
  rig.run(ops::LinearInputGeluGradient{batch.put(rig, gradient, {shape[0], shape[1]}, type),
                                       rig.put(weight, {shape[1], shape[2]}, type), result,
                                       batch.put(rig, before, result.shape, type), form});
  CHECK_BATCH(batch, rig, result, expected, gelu_tolerance(type), slack);
}

}  // namespace

TEST_CASE("LinearGelu agrees with plain loops", "[ops][sequences]") {
  FOR_EACH_TYPE();
  const ops::Gelu form = any_gelu();
  const bool has_bias = GENERATE(false, true);
  for (const Shape& shape : small_gelus) {
    check_gelu(rig, RepeatedBatch(shape[0]), shape, type, form, has_bias);
  }
}

TEST_CASE("LinearInputGeluGradient agrees with plain loops", "[ops][sequences]") {
  FOR_EACH_TYPE();
  const ops::Gelu form = any_gelu();
  for (const Shape& shape : small_gelus) {
    check_gelu_gradient(rig, RepeatedBatch(shape[0]), shape, type, form);
  }
}

TEST_CASE("a wide LinearGelu and its gradient agree with plain loops", "[ops][sequences]") {
  skip_on_mocks();
  FOR_EACH_TYPE();
  const ops::Gelu form = any_gelu();
  // A CPU shares these among threads, by columns and by rows.
  for (const Shape& shape : {Shape{2, 130, 1030}, Shape{200, 64, 470}}) {
    const RepeatedBatch batch(shape[0]);
    for (const bool has_bias : {false, true}) check_gelu(rig, batch, shape, type, form, has_bias);
    check_gelu_gradient(rig, batch, shape, type, form);
  }
}

TEST_CASE("LinearGelu and its gradient agree with plain loops at GPT-2's shape",
          "[full][sequences]") {
  skip_unless_gpu_or_full();
  FOR_EACH_16_BIT_TYPE();
  using namespace gpt2_small;
  const RepeatedBatch batch(rows, distinct_rows);
  check_gelu(rig, batch, {rows, width, 4 * width}, type, ops::Gelu::tanh, true, 0.0625);
  check_gelu_gradient(rig, batch, {rows, width, 4 * width}, type, ops::Gelu::tanh);
}

TEST_CASE("an exact LinearGelu and its gradient agree with plain loops at ViT's shape",
          "[full][sequences]") {
  skip_unless_gpu_or_full();
  FOR_EACH_16_BIT_TYPE();
  using namespace vit_base;
  const RepeatedBatch batch(rows, distinct_rows);
  check_gelu(rig, batch, {rows, width, 4 * width}, type, ops::Gelu::exact, true, 0.0625);
  check_gelu_gradient(rig, batch, {rows, width, 4 * width}, type, ops::Gelu::exact);
}

TEST_CASE("GELU is 0 or the identity far from 0, and keeps NaN", "[ops][sequences]") {
  FOR_EACH_TYPE();
  const ops::Gelu form = any_gelu();
  const TensorView x = rig.put({-32768, -64, -12, 0, 12, 64, 32768, not_a_number}, {8, 1}, type);
  const TensorView one = rig.put({1}, {1, 1}, type);
  const TensorView output = rig.blank(x.shape, type);
  const auto check = [&](const Values& expected) {
    Values values = rig.get(output);
    CHECK(std::isnan(values.back()));
    values.pop_back();
    CHECK_CLOSE(values, expected, {1e-7});
  };
  rig.run(ops::LinearGelu{x, one, {}, output, {}, form});
  check({0, 0, 0, 0, 12, 64, 32768});
  rig.run(ops::LinearInputGeluGradient{rig.put(Values(8, 1), x.shape, type), one, output, x, form});
  check({0, 0, 0, 0.5, 1, 1, 1});
}

}  // namespace millrace::testing
