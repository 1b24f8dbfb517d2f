#include <algorithm>
#include <cmath>
#include <map>

#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/models/image_layers.hpp>

#include "models/bare_tape.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::StartsWith;
using In = const std::vector<Value>&;
using Function = std::function<Value(Tape&, In)>;

Function of_one(Value (*function)(Tape&, const Value&)) {
  return [=](Tape& t, In x) { return function(t, x[0]); };
}

Function of_two(Value (*function)(Tape&, const Value&, const Value&)) {
  return [=](Tape& t, In x) { return function(t, x[0], x[1]); };
}

Function power(float exponent) {
  return [=](Tape& t, In x) { return pow(t, x[0], exponent); };
}

Function upsampling(const UpsampleOptions& options) {
  return [=](Tape& t, In x) { return upsample(t, x[0], options); };
}

Value gather_in_axis_1(Tape& t, In x) {
  return gather(t, x[0], 1, x[1]);
}

/// The layer would take its weight from a parameter.
Value sparse_convolution(Tape& t, In x) {
  constexpr ops::Window window{2, 2, 2, 1, 2, 2};
  const Tensor output = t.take(window.over(x[0].tensor.shape, 6), t.real());
  t.stream().run(ops::Convolution{x[0].tensor, x[1].tensor, {}, output, window});
  return t.record(output, {x[0], x[1]}, {}, [x, window](Tape& back, const Tensor& gradient) {
    const Tensor of_input = back.take(x[0].tensor.shape, back.real());
    const Tensor of_weight = back.take(x[1].tensor.shape, DType::f32);
    back.stream().run(ops::ConvolutionInputGradient{gradient, x[1].tensor, of_input, window});
    back.stream().run(
        ops::ConvolutionParameterGradient{gradient, x[0].tensor, of_weight, {}, window});
    back.add_gradient(x[0], of_input);
    back.add_gradient(x[1], of_weight);
  });
}

/// By the names in function_cases.py.
std::map<std::string, Function> our_functions() {
  using enum UpsampleMode;
  return {
      {"abs", of_one(abs)},
      {"exp", of_one(exp)},
      {"sin", of_one(sin)},
      {"cos", of_one(cos)},
      {"sigmoid", of_one(sigmoid)},
      {"tanh", of_one(tanh)},
      {"softplus", of_one(softplus)},
      {"silu", of_one(silu)},
      {"gelu", of_one(gelu)},
      {"sqrt", of_one(sqrt)},
      {"rsqrt", of_one(rsqrt)},
      {"log", of_one(log)},
      {"clamp", [](Tape& t, In x) { return clamp(t, x[0], -0.5F, 1); }},
      {"leaky_relu", [](Tape& t, In x) { return leaky_relu(t, x[0], 0.25F); }},
      {"pow 0", power(0)},
      {"pow 2", power(2)},
      {"pow 3", power(3)},
      {"pow -1.5", power(-1.5F)},
      {"add", of_two(add)},
      {"subtract", of_two(subtract)},
      {"multiply", of_two(multiply)},
      {"divide", of_two(divide)},
      {"maximum", of_two(maximum)},
      {"minimum", of_two(minimum)},
      {"where greater",
       [](Tape& t, In x) { return where(t, greater(t, x[0], x[1]), x[0], scale(t, x[1], -2)); }},
      {"where equal",
       [](Tape& t, In x) {
         return where(t, equal(t, x[0], full(t, {}, 1)), full(t, {}, 7), x[0]);
       }},
      {"detach", [](Tape& t, In x) { return multiply(t, x[0], detach(t, x[0])); }},
      {"matmul", of_two(matmul)},
      {"matmul by one matrix", of_two(matmul)},
      {"matmul of one matrix", of_two(matmul)},
      {"matmul broadcast", of_two(matmul)},
      {"permute", [](Tape& t, In x) { return permute(t, x[0], {2, 0, -1, 3, 1}); }},
      {"transpose", [](Tape& t, In x) { return transpose(t, x[0], -1, 1); }},
      {"slice", [](Tape& t, In x) { return slice(t, x[0], 1, 1, 2); }},
      {"slice in steps", [](Tape& t, In x) { return slice(t, x[0], -1, -3, 2, 2); }},
      {"select", [](Tape& t, In x) { return select(t, x[0], 1, -1); }},
      {"concatenate", [](Tape& t, In x) { return concatenate(t, {x[0], x[1], x[0]}, 1); }},
      {"broadcast_to", [](Tape& t, In x) { return broadcast_to(t, x[0], {2, 2, 3, 2}); }},
      {"gather", gather_in_axis_1},
      {"gather rows", gather_in_axis_1},
      {"sum", [](Tape& t, In x) { return sum(t, x[0], {0, 2}); }},
      {"sum of all", [](Tape& t, In x) { return sum(t, x[0], {0, 1, 2}); }},
      {"mean", [](Tape& t, In x) { return mean(t, x[0], {-1, 1}, true); }},
      {"amax", [](Tape& t, In x) { return amax(t, x[0], -1); }},
      {"amin", [](Tape& t, In x) { return amin(t, x[0], {0, 1}, true); }},
      {"softmax", of_one(softmax)},
      {"log_softmax", of_one(log_softmax)},
      {"upsample nearest", upsampling({})},
      {"upsample bilinear", upsampling({.mode = bilinear})},
      {"upsample nearest to a size", upsampling({.mode = nearest, .height = 2, .width = 7})},
      {"upsample bilinear to a size", upsampling({.mode = bilinear, .height = 2, .width = 7})},
      {"convolution", sparse_convolution}};
}

}  // namespace

TEST_CASE("each general function and its gradients agree with PyTorch", "[general]") {
  const DType type = supported(GENERATE(DType::f32, DType::bf16, DType::f16));
  const Fixture cases("functions");
  const auto functions = our_functions();
  REQUIRE(cases.keys().size() == functions.size());
  BareTape bare(type);
  for (const auto& [name, function] : functions) {
    CAPTURE(name, to_string(type));
    const Fixture given = cases[name];
    const std::vector<Fixture> expected = given["gradients"].items();
    bare.tape.begin_pass(true, {});
    std::vector<Value> inputs;
    std::vector<Tensor> gradients(expected.size());
    for (const Fixture& input : given["inputs"].items()) {
      // Indices come last.
      inputs.push_back(inputs.size() < gradients.size()
                           ? bare.leaf(input, gradients[inputs.size()])
                           : Value{Tensor(bare.rig.put(input, DType::i32), nullptr)});
    }
    const Value output = function(bare.tape, inputs);
    const Tolerance rounding = once_rounded(type, {3e-7, 1e-6});
    bare.check(output, given["output"].shape(), given["output"].values(), rounding);

    bare.tape.add_gradient(output, Tensor(bare.rig.put(given["output_gradient"], type), nullptr));
    while (bare.tape.step_back()) {
    }
    for (std::size_t i = 0; i < expected.size(); ++i) {
      // A gradient is a sum of terms, each from a rounded output, and each rounded again.
      const Values values = expected[i].values();
      const double largest = std::abs(std::ranges::max(values, {}, [](double v) { return v * v; }));
      bare.check({gradients[i]}, expected[i].shape(), values,
                 {rounding.relative * largest, 2 * rounding.relative});
    }
  }
}

TEST_CASE("the general functions take f32 in a 16-bit pass, and move integers", "[general]") {
  BareTape bare(supported(DType::f16));
  Tape& tape = bare.tape;
  const Value wide = cast(tape, bare.put({60'000, 2}, {2}), DType::f32);
  bare.check(sum(tape, multiply(tape, wide, wide), 0), {}, {3.6e9}, {.relative = 1e-7});
  CHECK_THROWS_WITH(add(tape, wide, bare.put({1, 2}, {2})),
                    StartsWith("add: f32[2] and f16[2] differ in type"));
  for (const DType type : {DType::u8, DType::i32, DType::i64}) {
    const Value ids{Tensor(bare.rig.put({1, 2, 3, 4, 5, 6}, {2, 3}, type), nullptr)};
    const Value ends = slice(tape, transpose(tape, ids, 0, 1), 0, 0, 2, 2);
    bare.check(concatenate(tape, {ends, broadcast_to(tape, select(tape, ids, 0, 1), {2, 3})}),
               {2, 5}, {1, 4, 4, 5, 6, 3, 6, 4, 5, 6});
  }
}

TEST_CASE("a number fits any type, and ids make masks and one-hot rows", "[general]") {
  BareTape bare(supported(DType::bf16));
  Tape& tape = bare.tape;
  const Value narrow = bare.put({2, 4, 6}, {3});
  const Value wide = cast(tape, narrow, DType::f32);
  bare.check(multiply(tape, full(tape, {}, 1.001F), wide), {3}, {2.002, 4.004, 6.006}, {1e-6});
  CHECK(subtract(tape, narrow, full(tape, {}, 1)).tensor.type == DType::bf16);

  const Value ids{Tensor(bare.rig.put({0, 16'777'215, -1}, {3}, DType::i32), nullptr)};
  const Value numbers = cast(tape, ids, DType::f32);
  bare.check(numbers, {3}, {0, 16'777'215, -1});
  bare.check(where(tape, ids, narrow, full(tape, {}, 9)), {3}, {9, 4, 6});
  const Value kept =
      where(tape, greater(tape, numbers, full(tape, {}, -1)), narrow, full(tape, {}, 0));
  CHECK(kept.tensor.type == DType::bf16);
  bare.check(kept, {3}, {2, 4, 0});
  bare.check(one_hot(tape, ids, 2), {3, 2}, {1, 0, 0, 0, 0, 0});
  CHECK_THROWS_WITH(linear(tape, wide, {}),
                    StartsWith("linear: this pass is in bf16, but got f32[3]"));
}

TEST_CASE("where keeps an infinity or a NaN out of what it does not choose", "[general]") {
  BareTape bare(DType::f32);
  bare.check(where(bare.tape, bare.put({1, 0}, {2}), bare.put({3, not_a_number}, {2}),
                   full(bare.tape, {}, -INFINITY)),
             {2}, {3, -infinity});
}

TEST_CASE("the general functions name themselves and what does not fit", "[general]") {
  BareTape bare(DType::f32);
  Tape& t = bare.tape;
  const Value a = bare.put(Values(6), {2, 3});
  const Value ids{t.take({3, 1}, DType::i32)};
  CHECK_THROWS_WITH(matmul(t, a, a), StartsWith("matmul: [2, 3] and [2, 3] are not"));
  CHECK_THROWS_WITH(matmul(t, a, sum(t, a, 0)), StartsWith("matmul: [2, 3] and [3] are not"));
  CHECK_THROWS_WITH(permute(t, a, {0, 0}), StartsWith("permute: [0, 0] does not name each axis"));
  CHECK_THROWS_WITH(permute(t, a, {0}), StartsWith("permute: [0] does not name each axis"));
  CHECK_THROWS_WITH(transpose(t, a, 0, 2), "transpose: f32[2, 3] has no axis 2");
  CHECK_THROWS_WITH(slice(t, a, 1, 1, 2, 2),
                    "slice: axis 1 of f32[2, 3] has no 2 entries from 1 on, in steps of 2");
  CHECK_THROWS_WITH(slice(t, a, 1, 0, 0), StartsWith("slice: axis 1 of f32[2, 3] has no 0"));
  CHECK_THROWS_WITH(select(t, a, 0, -3), "select: axis 0 of f32[2, 3] has no entry -3");
  CHECK_THROWS_WITH(broadcast_to(t, a, {3}), "broadcast_to: [2, 3] does not broadcast to [3]");
  CHECK_THROWS_WITH(gather(t, a, 1, ids), StartsWith("gather: indices into f32[2, 3] must be"));
  CHECK_THROWS_WITH(gather(t, a, 0, a), StartsWith("gather: indices into f32[2, 3] must be i32"));
  CHECK_THROWS_WITH(sum(t, a, {1, -1}), StartsWith("sum: needs one or more different axes"));
  CHECK_THROWS_WITH(exp(t, {}), "exp: needs elements, but got none");
  CHECK_THROWS_WITH(upsample(t, a), StartsWith("upsample: needs [samples, height, width"));
  Parameters parameters;
  CHECK_THROWS_WITH(Convolution(parameters, "conv", 6, 8, {.groups = 3}),
                    StartsWith("conv: needs a dilation of at least 1, and groups that divide"));
}

}  // namespace millrace::testing
