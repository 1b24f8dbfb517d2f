#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <string_view>

#include "devices/support/linear_case.hpp"
#include "devices/support/model_shapes.hpp"

namespace millrace::testing {
namespace {

/// On a GPU, a 16-bit result of 2^16 values or more takes its bias in cuBLASLt's epilogue.
bool takes_epilogue(const TensorView& output) {
  return output.type != DType::f32 && output.elements() >= 1 << 16;
}

/// The product is then added to the bias, and cuBLASLt always rounds it first.
bool mocks_withhold_epilogues() {
  const char* heuristic = std::getenv("MILLRACE_DOUBLES_HEURISTIC");
  return heuristic != nullptr && std::string_view(heuristic) == "plain";
}

void check_outputs(Rig& rig, const LinearCase& layer, ops::Linear op, Tolerance tolerance) {
  const DType type = op.output.type;
  rig.run(op);
  CHECK_BATCH(layer.batch, rig, op.output, rounded(layer.product, type), tolerance);

  const bool rounds_twice = takes_epilogue(op.output) && mocks_withhold_epilogues();
  Values expected;
  Values slack;
  for (std::size_t i = 0; i < layer.product.size(); ++i) {
    const double bias = layer.bias[i % layer.out];
    const double twice = twice_rounded(layer.product[i], bias, type);
    expected.push_back(rounds_twice ? twice : rounded(layer.product[i] + bias, type));
    slack.push_back(std::abs(twice - expected.back()));
  }
  if (!on_real_gpus() || !takes_epilogue(op.output)) slack.clear();
  op.bias = rig.put(layer.bias, type);
  rig.run(op);
  CHECK_BATCH(layer.batch, rig, op.output, expected, tolerance, slack);

  for (double& value : expected) value = std::max(value, 0.0);
  op.activation = ops::Activation::relu;
  rig.run(op);
  CHECK_BATCH(layer.batch, rig, op.output, expected, tolerance, slack);
}

void check_layer(Rig& rig, const LinearCase& layer, DType type, Tolerance tolerance = {}) {
  CAPTURE(layer.rows, layer.in, layer.out);
  const RepeatedBatch& batch = layer.batch;
  const TensorView input = batch.put(rig, layer.input, {layer.rows, layer.in}, type);
  const TensorView weight = rig.put(layer.weight, {layer.out, layer.in}, type);
  const TensorView gradient = batch.put(rig, layer.output_gradient, {layer.rows, layer.out}, type);
  check_outputs(rig, layer, {input, weight, {}, batch.blank(rig, gradient.shape, type)}, tolerance);

  const TensorView input_gradient = batch.blank(rig, input.shape, type);
  rig.run(ops::LinearInputGradient{gradient, weight, input_gradient});
  CHECK_BATCH(batch, rig, input_gradient, rounded(layer.input_gradient, type), tolerance);

  const TensorView weight_gradient = rig.blank(weight.shape, DType::f32);
  const TensorView bias_gradient = rig.blank({layer.out}, DType::f32);
  for (const int pass : {1, 2}) {
    rig.run(
        ops::LinearParameterGradient{gradient, input, weight_gradient, bias_gradient, pass > 1});
    CHECK_CLOSE(rig.get(weight_gradient), scaled(layer.weight_gradient, pass), tolerance);
    CHECK_CLOSE(rig.get(bias_gradient), scaled(layer.bias_gradient, pass), tolerance);
  }
}

void check_planned_once(Rig& rig, const LinearCase& layer, DType type) {
  check_layer(rig, layer, type);
  const std::int64_t plans = rig.device().counters().plans;
  // A CPU plans only large products, and with AVX2 none; a GPU plans them all.
  if (rig.device().kind() != DeviceKind::cpu) CHECK(plans > 0);
  check_layer(rig, layer, type);
  CHECK(rig.device().counters().plans == plans);
}

/// Exact in any order, also where the weight's gradient is added up twice.
LinearCase exact_layer(const Shape& sizes, std::int64_t distinct) {
  return {sizes, exact_draw(2 * std::ranges::max(sizes.extents())), distinct};
}

}  // namespace

TEST_CASE("Linear and its gradients agree with PyTorch", "[ops]") {
  FOR_EACH_TYPE_AND_PLACEMENT();
  const Fixture given = Fixture("ops")["linear"];
  const auto expected = [&](const char* name) { return rounded(given[name].values(), type); };
  const TensorView input = rig.put(given["input"], type);
  const TensorView weight = rig.put(given["weight"], type);
  const TensorView bias = rig.put(given["bias"], type);
  const TensorView gradient = rig.put(given["output_gradient"], type);

  const TensorView output = rig.blank(gradient.shape, type);
  rig.run(ops::Linear{input, weight, bias, output});
  CHECK_CLOSE(rig.get(output), expected("output"));
  rig.run(ops::Linear{input, weight, bias, output, ops::Activation::relu});
  CHECK_CLOSE(rig.get(output), expected("output_relu"));
  rig.run(ops::Linear{input, weight, {}, output});
  CHECK_CLOSE(rig.get(output), expected("output_without_bias"));

  const TensorView input_gradient = rig.blank(input.shape, type);
  rig.run(ops::LinearInputGradient{gradient, weight, input_gradient});
  CHECK_CLOSE(rig.get(input_gradient), expected("input_gradient"));

  const TensorView weight_gradient = rig.blank(weight.shape, DType::f32);
  const TensorView bias_gradient = rig.blank(bias.shape, DType::f32);
  rig.run(ops::LinearParameterGradient{gradient, input, weight_gradient, {}});
  rig.run(ops::LinearParameterGradient{gradient, input, {}, bias_gradient});
  rig.run(ops::LinearParameterGradient{gradient, input, {}, {}});
  CHECK_CLOSE(rig.get(weight_gradient), given["weight_gradient"].values_as<float>());
  CHECK_CLOSE(rig.get(bias_gradient), given["bias_gradient"].values());
}

TEST_CASE("Linear and its gradients are rounded once, at any size", "[ops]") {
  FOR_EACH_TYPE_AND_PLACEMENT();
  for (const Shape& sizes : {Shape{1, 1, 1}, Shape{2, 10, 1}, Shape{7, 43, 10}, Shape{32, 64, 16},
                             Shape{301, 3, 5}, Shape{3, 101, 70}}) {
    check_layer(rig, LinearCase(sizes, grid_values), type);
  }
}

TEST_CASE("f32 products keep all their bits", "[ops]") {
  Rig rig;
  // TF32 would miss by about 1e-3.
  check_layer(rig, LinearCase({24, 72, 40}, dense_values), DType::f32, {1e-5});
}

TEST_CASE("middling products are exact, and are planned once", "[ops]") {
  FOR_EACH_TYPE_AND_PLACEMENT();
  static const LinearCase layer({33, 130, 67}, grid_values);
  check_planned_once(rig, layer, type);
}

TEST_CASE("large products are exact, and are planned once", "[ops]") {
  skip_on_mocks();
  FOR_EACH_TYPE_AND_PLACEMENT();
  static const LinearCase layer({131, 515, 257}, grid_values);
  check_planned_once(rig, layer, type);
}

TEST_CASE("Linear adds a 16-bit bias to a result that is large enough for the epilogue", "[ops]") {
  FOR_EACH_16_BIT_TYPE();
  check_layer(rig, LinearCase({64, 8, 1024}, grid_values, distinct_rows), type);
}

TEST_CASE("Linear and its gradients are exact at the MNIST recipes' shapes", "[ops]") {
  skip_on_mocks();
  const auto [rows, type] = GENERATE(table<int, DType>({{100, DType::f32}, {32, DType::f16}}));
  INFO(to_string(type));
  Rig rig;
  for (const Shape& sizes : {Shape{rows, 784, 64}, Shape{rows, 64, 64}, Shape{rows, 64, 10}}) {
    check_layer(rig, exact_layer(sizes, rows), type);
  }
}

TEST_CASE("Linear and its gradients are exact at the ResNets' and GPT-2's shapes", "[full]") {
  skip_unless_gpu_or_full();
  using namespace gpt2_small;
  const Shape sizes = GENERATE(Shape{128, 512, 10}, Shape{256, 512, 1000}, Shape{256, 2048, 1000},
                               Shape{rows, width, 3 * width}, Shape{rows, width, width},
                               Shape{rows, width, 4 * width}, Shape{rows, 4 * width, width},
                               Shape{rows, width, padded_vocabulary});
  FOR_EACH_16_BIT_TYPE();
  check_layer(rig, exact_layer(sizes, distinct_rows), type);
}

TEST_CASE("a NaN in one row of Linear's input stays in that row", "[ops]") {
  FOR_EACH_TYPE_AND_PLACEMENT();
  const TensorView output = rig.blank({2, 1}, type);
  rig.run(ops::Linear{rig.put({1, 2, 3, not_a_number, 1, 1}, {2, 3}, type),
                      rig.put({1, 1, 1}, {1, 3}, type),
                      {},
                      output,
                      GENERATE(ops::Activation::none, ops::Activation::relu)});
  const Values results = rig.get(output);
  CHECK(results[0] == 6);
  CHECK(std::isnan(results[1]));
}

}  // namespace millrace::testing
