#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/models/detail/device_tape.hpp>
#include <millrace/models/loss_functions.hpp>

#include "devices/support/rig.hpp"
#include "fixtures/closeness.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

/// A training pass of a model with no parameters.
class LossPass {
 public:
  explicit LossPass(Rig& rig)
      : rig_(&rig),
        store_(rig.device().shared_from_this(), training_),
        tape_(rig.device().shared_from_this(), store_, DType::f32, false) {
    tape_.begin_pass(true, {});
  }

  Tape& tape() { return tape_; }

  Value given(const std::string& name, DType type = DType::f32) {
    return {Tensor(rig_->put(Fixture("losses")["elementwise"][name], type), nullptr)};
  }

  Value logits(DType type) {
    const Value plain = given("logits", type);
    return tape_.record(plain.tensor, {Value{.entry = 0}}, {},
                        [this](Tape& back, const Tensor& got) {
                          gradient_ = download(cast(back, {got}, DType::f32));
                        });
  }

  std::vector<float> download(const Value& value) {
    std::vector<float> values(value.tensor.elements());
    rig_->device().download(value.tensor, values.data());
    return values;
  }

  /// Of their sum, by the logits.
  std::vector<float> gradient_of(const Value& losses) {
    tape_.add_gradient(losses, full(tape_, losses.tensor.shape, 1).tensor);
    while (tape_.step_back()) {
    }
    return gradient_;
  }

 private:
  Rig* rig_;
  Training training_;
  detail::ParameterStore store_;
  detail::DeviceTape tape_;
  std::vector<float> gradient_;
};

TEST_CASE("the loss functions have PyTorch's values and gradients, up to logits of 16,000",
          "[named]") {
  FOR_EACH_TYPE();
  const std::string name = GENERATE("binary", "weighted", "soft", "smoothed", "hard");
  CAPTURE(name);
  LossPass pass(rig);
  Tape& tape = pass.tape();
  const Value logits = pass.logits(type);
  const Value targets =
      name == "hard" ? pass.given("classes", DType::i32) : pass.given("soft", type);
  const Value losses = name == "binary" ? binary_cross_entropy(tape, logits, targets)
                       : name == "weighted"
                           ? binary_cross_entropy(tape, logits, targets, pass.given("pos_weight"))
                           : cross_entropy(tape, logits, targets, name == "soft" ? 0 : 0.25F);

  const Fixture expected = Fixture("losses")["elementwise"]["cases"][name];
  REQUIRE(losses.tensor.type == DType::f32);
  CHECK(losses.tensor.shape == expected["losses"].shape());
  CHECK_CLOSE(pass.download(losses), expected["losses"].values(), {1e-7, 2e-6});
  const double rounding = type == DType::f32 ? 2e-6 : type == DType::f16 ? 0x1p-11 : 0x1p-8;
  CHECK_CLOSE(pass.gradient_of(losses), expected["gradient"].values(), {1e-6, rounding});
}

TEST_CASE("the loss functions refuse targets that do not fit", "[named]") {
  Rig rig;
  LossPass pass(rig);
  Tape& tape = pass.tape();
  const Value logits = pass.logits(DType::f32);
  CHECK_THROWS_WITH(cross_entropy(tape, logits, pass.given("classes")),
                    ContainsSubstring("f32[4, 6] for cross_entropy's targets f32[4]"));
  CHECK_THROWS_WITH(cross_entropy(tape, logits, pass.given("soft"), 2),
                    ContainsSubstring("smoothing must be in [0, 1]"));
  CHECK_THROWS_WITH(binary_cross_entropy(tape, logits, transpose(tape, pass.given("soft"), 0, 1)),
                    ContainsSubstring("but got f32[6, 4]"));
  CHECK_THROWS_WITH(binary_cross_entropy(tape, logits, pass.given("soft", DType::i32)),
                    ContainsSubstring("need a u8 or real target"));
  CHECK_THROWS_WITH(binary_cross_entropy(tape, logits, pass.given("soft"), pass.given("classes")),
                    ContainsSubstring("pos_weight f32[4] does not fit"));
}

}  // namespace
}  // namespace millrace::testing
