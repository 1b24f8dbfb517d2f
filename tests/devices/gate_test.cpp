#include <cmath>

#include "devices/support/model_shapes.hpp"
#include "devices/support/repeated_batch.hpp"

namespace millrace::testing {
namespace {

void check_gate(Rig& rig, const RepeatedBatch& batch, std::int64_t width, DType type) {
  CAPTURE(batch.rows(), width);
  const std::int64_t count = batch.distinct() * width;
  const Values input = scaled(grid_values(2 * count, 1), 4);
  const Values gradient = grid_values(count, 2);
  Values output(count);
  Values input_gradient(2 * count);
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t gate = i + (i / width * width);
    const double x = input[gate];
    const double up = input[gate + width];
    const double sigmoid = 1 / (1 + std::exp(-x));
    output[i] = x * sigmoid * up;
    input_gradient[gate] = gradient[i] * up * sigmoid * (1 + (x * (1 - sigmoid)));
    input_gradient[gate + width] = gradient[i] * x * sigmoid;
  }
  const Shape shape{batch.rows(), width};
  const Shape both{batch.rows(), 2 * width};
  const ops::Gate forward{batch.put(rig, input, both, type), batch.blank(rig, shape, type)};
  const TensorView given = batch.put(rig, gradient, shape, type);
  const ops::GateGradient backward{{forward.input, given}, given, batch.blank(rig, both, type)};
  rig.run(forward);
  rig.run(backward);
  const Tolerance close = once_rounded(type, {2e-6, 2e-6});
  CHECK_BATCH(batch, rig, forward.output, output, close);
  CHECK_BATCH(batch, rig, given, output, close);
  CHECK_BATCH(batch, rig, backward.input_gradient, input_gradient, close);
}

}  // namespace

TEST_CASE("Gate and its gradient agree with plain loops", "[ops][sequences]") {
  FOR_EACH_TYPE();
  for (const Shape& shape :
       {Shape{1, 1}, Shape{3, 7}, Shape{5, 64}, Shape{rig.many() / 260, 260}}) {
    check_gate(rig, RepeatedBatch(shape[0]), shape[1], type);
  }
}

TEST_CASE("Gate and its gradient agree with plain loops at SmolLM2's shape", "[full][sequences]") {
  skip_unless_gpu_or_full();
  FOR_EACH_16_BIT_TYPE();
  check_gate(rig, RepeatedBatch(smollm2::rows, distinct_rows), smollm2::hidden, type);
}

TEST_CASE("a Gate far from 0 is shut or open, and keeps NaN", "[ops][sequences]") {
  FOR_EACH_TYPE();
  const TensorView input =
      rig.put({-16384, -128, 128, 16384, not_a_number, 2, 2, 2, 2, 2}, {1, 10}, type);
  const ops::GateGradient op{{input, rig.blank({1, 5}, type)},
                             rig.put(Values(5, 1), {1, 5}, type),
                             rig.blank(input.shape, type)};
  rig.run(op);
  const auto check = [&](const TensorView& tensor, const Values& expected) {
    const Values values = rig.get(tensor);
    CHECK(std::isnan(values[4]));
    CHECK_CLOSE(Values(values.begin(), values.begin() + 4), expected, {1e-7});
  };
  check(op.forward.output, {0, 0, 256, 32768});
  check(op.input_gradient, {0, 0, 2, 2});
}

}  // namespace millrace::testing
