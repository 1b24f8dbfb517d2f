#include <cmath>

#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/datasets/drawn_digits.hpp>
#include <millrace/models/gradient_check.hpp>
#include <millrace/models/image_layers.hpp>
#include <millrace/models/layers.hpp>
#include <millrace/models/resnet.hpp>
#include <millrace/models/sequence_layers.hpp>

#include "models/bare_tape.hpp"
#include "stages/rig.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

/// One branch is gated; the other weights the image's rows by a softmax, and takes their mean.
Model two_branches(std::int64_t side, std::int64_t width) {
  Model model;
  const Linear content(model.parameters, "content", side * side, width);
  const Linear gate(model.parameters, "gate", side * side, width);
  const Linear rows(model.parameters, "rows", side, 8);
  const Parameter gain = model.parameters.add("gain", {1, side, 1}, normal_with(1));
  const Linear head(model.parameters, "head", width + 8, 10);
  model.forward = [=](Tape& tape, const Value& batch) {
    const Value x = normalize(tape, batch, 0.5F);
    const Value gated = multiply(tape, tanh(tape, content(tape, x)), sigmoid(tape, gate(tape, x)));
    const Value lines = softmax(tape, rows(tape, reshape(tape, x, {-1, side, side})));
    const Value pooled = mean(tape, multiply(tape, lines, value_of(tape, gain)), 1);
    return head(tape, concatenate(tape, {gated, scale(tape, pooled, 4, -1)}));
  };
  return model;
}

/// input * weight, with a backward of the test's choosing.
Model handwritten(float input_factor, float weight_factor, std::optional<bool> accumulates = {}) {
  Model model;
  const Parameter weight = model.parameters.add("weight", {2, 3}, normal_with(1));
  model.forward = [=](Tape& tape, const Value& input) {
    const auto times = [](Tape& on, const Tensor& left, const TensorView& right, float factor) {
      return scale(on, multiply(on, {left}, {Tensor(right, nullptr)}), factor).tensor;
    };
    const auto backward = [=](Tape& back, const Tensor& gradient) {
      back.add_gradient(input, times(back, gradient, back.weights(weight), input_factor));
      const auto [values, accumulate] = back.gradient_of(weight);
      if (!accumulates.value_or(accumulate)) back.stream().run(ops::Zero{values});
      back.stream().run(
          ops::Add{values, times(back, gradient, input.tensor, weight_factor), values});
    };
    return tape.record(times(tape, input.tensor, tape.weights(weight), 1), {input}, {weight},
                       backward);
  };
  return model;
}

void check_passes(const Model& model, const TensorView& batch,
                  const GradientCheckOptions& options) {
  const GradientReport report = check_gradients(model, batch, options);
  INFO(to_text(report));
  CHECK(report.passed());
}

}  // namespace

TEST_CASE("the everyday layers give the right shapes and values", "[general]") {
  BareTape bare(GENERATE(DType::f32, DType::bf16, DType::f16));
  Tape& tape = bare.tape;
  const Value x = bare.put({1, 2, 3, 4, 5, 6, 7, 8}, {2, 2, 2});
  const Value column = bare.put({10, 20}, {2, 1, 1});
  const Value row = bare.put({1, -1}, {1, 1, 2});
  bare.check(add(tape, x, column), {2, 2, 2}, {11, 12, 13, 14, 25, 26, 27, 28});
  bare.check(multiply(tape, row, column), {2, 1, 2}, {10, -10, 20, -20});
  bare.check(scale(tape, row, -2, 1), {1, 1, 2}, {-1, 3});
  bare.check(reshape(tape, x, {-1, 4}), {2, 4}, {1, 2, 3, 4, 5, 6, 7, 8});
  bare.check(mean(tape, x, 0), {2, 2}, {3, 4, 5, 6});
  bare.check(mean(tape, x, 1), {2, 2}, {2, 3, 6, 7});
  bare.check(mean(tape, x, -1), {2, 2}, {1.5, 3.5, 5.5, 7.5});
  const Value other = bare.put({-1, -2, -3, -4}, {2, 1, 2});
  bare.check(concatenate(tape, {x, other}, 1), {2, 3, 2}, {1, 2, 3, 4, -1, -2, 5, 6, 7, 8, -3, -4});
  bare.check(concatenate(tape, {column, other}), {2, 1, 3}, {10, -1, -2, 20, -3, -4});
  const Value zeros = scale(tape, other, 0);
  bare.check(softmax(tape, zeros), {2, 1, 2}, Values(4, 0.5));
  bare.check(sigmoid(tape, zeros), {2, 1, 2}, Values(4, 0.5));
  bare.check(tanh(tape, zeros), {2, 1, 2}, Values(4, 0));
}

TEST_CASE("the everyday layers name themselves and the shapes that do not fit", "[general]") {
  BareTape bare(DType::f32);
  Tape& tape = bare.tape;
  const Value a = bare.put(Values(6), {2, 3});
  const Value b = bare.put(Values(6), {3, 2});
  const Value bytes{tape.take({2, 3}, DType::u8)};
  CHECK_THROWS_WITH(add(tape, a, b), ContainsSubstring("add: [2, 3] and [3, 2]"));
  CHECK_THROWS_WITH(multiply(tape, a, mean(tape, a, 1)),
                    ContainsSubstring("multiply: [2, 3] and [2]"));
  CHECK_THROWS_WITH(concatenate(tape, {a, b}), ContainsSubstring("concatenate: [2, 3] and [3, 2]"));
  CHECK_THROWS_WITH(concatenate(tape, {}), "concatenate: got no inputs");
  CHECK_THROWS_WITH(mean(tape, a, 2), "mean: f32[2, 3] has no axis 2");
  CHECK_THROWS_WITH(tanh(tape, bytes),
                    ContainsSubstring("tanh: this pass is in f32, but got u8[2, 3]"));
  using Extents = std::vector<std::int64_t>;
  for (const auto& extents :
       {Extents{4, -1}, {5}, {-1, -1}, {0, 6}, {-2, -3}, {1, 1, 1, 1, 1, 6}}) {
    CHECK_THROWS_WITH(reshape(tape, a, extents),
                      ContainsSubstring("reshape: f32[2, 3] does not fit ["));
  }
}

TEST_CASE("a gated model with two branches passes the gradient checker", "[general]") {
  check_passes(two_branches(3, 5), random_tensor({2, 9}), {test_devices().back(), 2});
}

TEST_CASE("broadcasts and concatenations pass the gradient checker on every axis", "[general]") {
  const int axis = GENERATE(0, 1, 2);
  Model model;
  const Parameter shared = model.parameters.add("shared", {1, 3, 1}, normal_with(1));
  model.forward = [=](Tape& tape, const Value& x) {
    const Value sum = add(tape, value_of(tape, shared), dropout(tape, x, 0.25F));
    const Value joined = concatenate(tape, {sum, x, multiply(tape, x, x)}, axis);
    const Value centre = reshape(tape, mean(tape, value_of(tape, shared), 1), {1, 1});
    return multiply(tape, mean(tape, softmax(tape, joined), (axis + 1) % 2), centre);
  };
  check_passes(model, random_tensor({2, 3, 4}), {.elements = 24});
}

TEST_CASE("the gradient checker catches a wrong backward", "[general]") {
  const auto problems = [](const Model& model) {
    const GradientReport report = check_gradients(model, random_tensor({2, 3}));
    std::string names;
    for (const auto& result : report.results) names += result.problem.empty() ? "" : result.name;
    CHECK(report.passed() == names.empty());
    return names;
  };
  CHECK(problems(handwritten(1, 1)).empty());
  CHECK(problems(handwritten(1.03F, 1)) == "input");
  CHECK(problems(handwritten(1, 0)) == "weight");
  CHECK(problems(handwritten(-1, NAN)) == "inputweight");
  CHECK(problems(handwritten(1, 1, true)) == "weight");
  CHECK_THAT(to_text(check_gradients(handwritten(1, 1, false), random_tensor({2, 3}))),
             ContainsSubstring("weight  WRONG: backward does not add"));
}

TEST_CASE("a convolution adds in place only to a gradient that nothing else holds", "[general]") {
  Model model;
  const ConvolutionOptions same{.window = {3, 1, 1}};
  const Convolution stem(model.parameters, "stem", 2, 4, same);
  const Convolution side(model.parameters, "side", 2, 4, same);
  const Convolution inner(model.parameters, "inner", 4, 4, same);
  model.forward = [=](Tape& tape, const Value& input) {
    // A sum hands one tensor to both its terms, and `side` reads it after `inner` has gone back.
    const Value waits = side(tape, input);
    const Value x = stem(tape, input);
    const Value branch = tanh(tape, inner(tape, x));
    return flatten(tape, add(tape, add(tape, x, waits), branch));
  };
  check_passes(model, random_tensor({2, 3, 3, 2}), {});
}

TEST_CASE("grouped and dilated convolutions, upsampled, pass the gradient checker", "[general]") {
  Model model;
  const Convolution depthwise(model.parameters, "depthwise", 4, 8,
                              {.window = {3, 2, 1}, .groups = 4});
  const Convolution dilated(model.parameters, "dilated", 8, 3,
                            {.window = {3, 1, 2}, .dilation = 2});
  CHECK(model.parameters.entries()[0].shape == Shape{8, 1, 3, 3});
  model.forward = [=](Tape& tape, const Value& input) {
    const Value x =
        upsample(tape, gelu(tape, depthwise(tape, input)), {.mode = UpsampleMode::bilinear});
    return flatten(tape, dilated(tape, x));
  };
  check_passes(model, random_tensor({2, 5, 4, 4}), {test_devices().back(), 3});
}

TEST_CASE("a branch may be scaled before it is added, and dropout takes folded rows", "[general]") {
  Model model;
  const Projection in(model.parameters, "in", 4, 8, {.deviation = 1});
  const Projection out(model.parameters, "out", 8, 4, {.deviation = 1});
  const LayerNorm norm(model.parameters, "norm", 4);
  model.forward = [=](Tape& tape, Value trunk) {
    const Value branch = in.through_gelu(tape, trunk, out, 0.25F).value(tape);
    const Value x = norm.after_adding(tape, trunk, scale(tape, branch, 0.1F));
    return reshape(tape, dropout(tape, reshape(tape, x, {-1, 4}), 0.25F), {-1, 3, 4});
  };
  check_passes(model, random_tensor({2, 3, 4}), {});
}

TEST_CASE("the gradient checker bears a ResNet's corners and batch norms", "[general]") {
  std::vector<std::uint8_t> pixels(4 * 16 * 16 * 3);
  Random random(1);
  for (std::uint8_t& pixel : pixels) pixel = static_cast<std::uint8_t>(random.below(256));
  check_passes(resnet({.classes = 3, .small_stem = true, .width = 4}),
               {pixels.data(), {4, 16, 16, 3}, DType::u8}, {.elements = 3});
}

TEST_CASE("a gated model with two branches learns the built-in digits", "[general]") {
  const Devices devices = open_devices("cpu:2");
  const auto digits = drawn_digits(Split::test);
  Experiment experiment{
      .training = {.model = two_branches(28, 32),
                   .optimizer = Adam{.lr = 0.01},
                   .real = GENERATE(DType::f32, DType::bf16)},
      .size = 3500,
      .example =
          [&](const Ticket& ticket, std::int64_t index) {
            const Record record = digits->get(index + (ticket.phase == Phase::evaluate ? 3500 : 0));
            Example example{.target = {static_cast<double>(record.label)}};
            for (const auto pixel : record.bytes)
              example.input.push_back(std::to_integer<int>(pixel) / 255.0F);
            return example;
          },
      .sampling = {.batch_size = 50, .epochs = 3, .evaluations = {{.name = "val", .size = 500}}}};
  CHECK(run(experiment, devices).scores.back().metrics.at("accuracy") > 0.9);
}

}  // namespace millrace::testing
