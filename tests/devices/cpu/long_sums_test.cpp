// Sums over a row as long as GPT-2's vocabulary. The narrower a vector, the more terms each lane
// adds, and equal terms all round the same way.

#include <cmath>

#include "devices/support/rig.hpp"

namespace millrace::testing {

TEST_CASE("a long row is summed as exactly as a short one", "[ops]") {
  Rig rig;
  const std::int64_t width = GENERATE(301, 50'257);
  CAPTURE(width);
  constexpr Tolerance few_steps{.absolute = 0, .relative = 1e-6};
  constexpr double tenth = 0.1F;
  const auto row_of = [&](double value) {
    return rig.put(Values(width, value), {1, width}, DType::f32);
  };
  const TensorView one = rig.blank({1}, DType::f32);
  const TensorView row = rig.blank({1, width}, DType::f32);

  SECTION("Reduce") {
    const TensorView sum = rig.blank({1, 1}, DType::f32);
    rig.run(ops::Reduce{rig.put(Values(width, tenth), {1, width, 1}, DType::f32), sum});
    CHECK_CLOSE(rig.get(sum), Values{width * tenth}, few_steps);
  }
  SECTION("MeanSquaredError") {
    rig.run(ops::MeanSquaredError{row_of(tenth), row_of(0), one, {}});
    CHECK_CLOSE(rig.get(one), Values{tenth * tenth}, few_steps);
  }
  SECTION("Softmax and CrossEntropy") {
    Values values(width, -1);
    values[0] = 0;
    const TensorView logits = rig.put(values, {1, width}, DType::f32);
    const double sum = 1 + ((width - 1) * std::exp(-1));
    rig.run(ops::Softmax{logits, row});
    CHECK_CLOSE(Values{rig.get(row)[0]}, Values{1 / sum}, few_steps);
    rig.run(ops::CrossEntropy{
        logits, rig.put(Values{0}, DType::i32), one, rig.blank({1}, DType::i32), {row}});
    CHECK_CLOSE(rig.get(one), Values{std::log(sum)}, few_steps);
    CHECK_CLOSE(Values{rig.get(row)[1]}, Values{std::exp(-1) / sum}, few_steps);
  }
  SECTION("SoftmaxGradient") {
    rig.run(ops::SoftmaxGradient{row_of(tenth), row_of(1), row});
    CHECK_CLOSE(Values{rig.get(row)[0]}, Values{tenth * (1 - (width * tenth))}, few_steps);
  }
  SECTION("LayerNorm") {
    rig.run(ops::LayerNorm{.input = row_of(tenth),
                           .scale = rig.put(Values(width, 1)),
                           .bias = rig.put(Values(width, 0)),
                           .output = row,
                           .mean = one,
                           .inverse_deviation = rig.blank({1}, DType::f32)});
    CHECK_CLOSE(rig.get(one), Values{tenth}, few_steps);
  }
}

}  // namespace millrace::testing
