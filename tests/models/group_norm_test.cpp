#include <cmath>

#include <millrace/models/gradient_check.hpp>
#include <millrace/models/group_norm.hpp>

#include "models/bare_tape.hpp"

namespace millrace::testing {

TEST_CASE("GroupNorm normalises each group of each sample, in every precision", "[general]") {
  Training training{.real = supported(GENERATE(DType::f32, DType::bf16, DType::f16))};
  const GroupNorm norm(training.model.parameters, "norm", 2, 4, 0);
  BareTape bare(training);
  // Two pixels. The first group is 1, 1, 3, 3, and the squares of the second overflow f16.
  const Value x = bare.put({1, 3, 512, -512, 3, 1, -512, 512}, {1, 2, 1, 4});
  bare.check(norm(bare.tape, x), {1, 2, 1, 4}, {-1, 1, 1, -1, 1, -1, -1, 1});
  CHECK_THROWS_AS(norm(bare.tape, reshape(bare.tape, x, {1, 4, 2})), Error);
  CHECK_THROWS_AS(GroupNorm(training.model.parameters, "odd", 3, 4), Error);
}

TEST_CASE("GroupNorm passes the gradient checker", "[general]") {
  Model model;
  model.forward = GroupNorm(model.parameters, "norm", 2, 6);
  const GradientReport report =
      check_gradients(model, random_tensor({2, 3, 2, 6}), {test_devices().back(), 4});
  INFO(to_text(report));
  CHECK(report.passed());
}

}  // namespace millrace::testing
