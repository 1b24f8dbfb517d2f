#include <algorithm>
#include <cmath>

#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/models/detail/device_tape.hpp>
#include <millrace/models/sequence_layers.hpp>

#include "devices/support/rig.hpp"

namespace millrace::testing {
namespace {

/// Runs a model forward and backward on one of PyTorch's recorded cases.
class RecordedLayer {
 public:
  RecordedLayer(const char* name, DType real) : known_(Fixture("sequence_layers")[name]) {
    training.real = real;
  }

  Parameters& parameters() { return training.model.parameters; }

  void check(const Tape::Segment& layer, bool input_learns = true) {
    const std::shared_ptr<Device> device = rig_.device().shared_from_this();
    detail::ParameterStore store(device, training);
    store.load({weights()});
    detail::DeviceTape tape(device, store, training.real, false);
    tape.begin_gradients(false);
    tape.begin_pass(true, {});
    Value input{put("input")};
    // A leaf that wants a gradient, since the entry that it claims to come from does.
    if (input_learns)
      input = tape.record(input.tensor, {{.entry = 0}}, {}, [&](Tape&, const Tensor& gradient) {
        compare(gradient, known_["input_gradient"]);
        ++leaves_reached_;
      });
    const Value output = layer(tape, input);
    compare(output.tensor, known_["output"]);
    tape.add_gradient(output, put("output_gradient"));
    while (tape.step_back()) {
    }
    CHECK(leaves_reached_ == (input_learns ? 1 : 0));
    for (int index = 0; const Fixture& expected : known_["gradients"].items()) {
      CAPTURE(index);
      const TensorView gradient = tape.gradient_of({index++}).values;
      if (gradient) compare(gradient, expected);
    }
  }

  Training training;

 private:
  Tensor put(const char* name) { return {rig_.put(known_[name], training.real), nullptr}; }

  Weights weights() {
    Weights result;
    for (std::size_t index = 0; const Fixture& values : known_["weights"].items()) {
      const Tensor tensor = host_tensor(values.shape());
      std::ranges::copy(values.values_as<float>(), tensor.as<float>());
      result[parameters().entries().at(index++).name] = tensor;
    }
    return result;
  }

  /// A result is a sum of terms that were rounded a few times, so its largest value sets the scale.
  void compare(const TensorView& tensor, const Fixture& known) {
    CHECK(to_string(tensor.shape) == to_string(known.shape()));
    const TensorView copy = rig_.blank(tensor.shape, tensor.type);
    rig_.device().compute_stream().copy(tensor, copy);
    const Values expected = known.values();
    const double largest =
        std::abs(std::ranges::max(expected, {}, [](double x) { return std::abs(x); }));
    CHECK_CLOSE(rig_.get(copy), expected,
                {largest * (1e-6 + (4 * once_rounded(training.real, {}).relative))});
  }

  Rig rig_;
  Fixture known_;
  int leaves_reached_ = 0;
};

DType any_real_type() {
  return supported(GENERATE(DType::f32, DType::bf16, DType::f16));
}

}  // namespace

TEST_CASE("attention without a mask, and with grouped keys, follows PyTorch", "[sequences]") {
  const DType type = any_real_type();
  RecordedLayer("unmasked", type).check([](Tape& tape, const Value& x) {
    return attention(tape, x, {.heads = 1});
  });
  RecordedLayer("grouped", type).check([](Tape& tape, const Value& x) {
    return attention(tape, x, {.heads = 4, .key_heads = 2, .causal = true});
  });
}

TEST_CASE("rotary follows Transformers at the end of Llama 3.1's context", "[sequences]") {
  RecordedLayer("rotary", any_real_type()).check([](Tape& tape, const Value& x) {
    return rotary(tape, x, {2, 1, 5e5, {.factor = 8, .original_context = 8192}}, 131'070);
  });
}

TEST_CASE("a gated MLP and an RMS norm follow PyTorch, also above frozen layers", "[sequences]") {
  RecordedLayer recorded("gated", any_real_type());
  const Projection first(recorded.parameters(), "first", 4, 10, {.bias = false});
  const Projection second(recorded.parameters(), "second", 5, 4, {.bias = false});
  const RmsNorm norm(recorded.parameters(), "norm", 4);
  const bool is_frozen = GENERATE(false, true);
  if (is_frozen) recorded.training.frozen = {"first"};
  recorded.check(
      [&](Tape& tape, Value trunk) {
        const Value normal =
            norm.after_adding(tape, trunk, first.through_gate(tape, trunk, second));
        return add(tape, trunk, normal);
      },
      !is_frozen);
}

TEST_CASE("an MLP with the exact GELU follows PyTorch", "[sequences]") {
  RecordedLayer recorded("gelu", any_real_type());
  const Projection first(recorded.parameters(), "first", 4, 8, ProjectionOptions{});
  const Projection second(recorded.parameters(), "second", 8, 4, ProjectionOptions{});
  recorded.check([&](Tape& tape, const Value& x) {
    return add_branch(tape, x, first.through_gelu(tape, x, second, 0, ops::Gelu::exact));
  });
}

TEST_CASE("attention's layers say which heads do not fit", "[errors][sequences]") {
  using Catch::Matchers::ContainsSubstring;
  const auto attend = [](const AttentionOptions& options) {
    RecordedLayer("grouped", DType::f32).check([&](Tape& tape, const Value& x) {
      return attention(tape, x, options);
    });
  };
  CHECK_THROWS_WITH(attend({4, 3}), ContainsSubstring("4 heads cannot share 3 key heads"));
  CHECK_THROWS_WITH(attend({4, 1}),
                    ContainsSubstring("f32[1, 3, 64] is not [samples, length, (4 heads + 2 * 1"));
}

}  // namespace millrace::testing
