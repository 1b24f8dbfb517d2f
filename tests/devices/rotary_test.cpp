#include <cmath>
#include <vector>

#include "devices/support/model_shapes.hpp"
#include "devices/support/repeated_batch.hpp"

namespace millrace::testing {
namespace {

/// Both ways, for an op that lacks its tensors. The frequencies have a test of their own.
void check_rotary(Rig& rig, const Shape& shape, DType type, ops::Rotary op) {
  CAPTURE(to_string(shape), op.first_position);
  const RepeatedBatch batch(shape[0], std::min<std::int64_t>(shape[0], 2));
  const Values input = grid_values(batch.distinct(shape).elements(), 1);
  const std::int64_t half = shape[3] / 2;
  std::vector<float> frequencies(half);
  op.frequencies(frequencies);
  op.input = batch.put(rig, input, shape, type);
  for (const bool inverse : {false, true}) {
    Values expected = input;
    for (std::int64_t head = 0; head * shape[3] < std::ssize(input); ++head) {
      if (head % shape[2] >= op.turned) continue;
      const auto position = static_cast<float>(op.first_position + (head / shape[2] % shape[1]));
      for (std::int64_t i = 0, at = head * shape[3]; i < half; ++i, ++at) {
        const double angle = (inverse ? -position : position) * frequencies[i];
        expected[at] = (input[at] * std::cos(angle)) - (input[at + half] * std::sin(angle));
        expected[at + half] = (input[at + half] * std::cos(angle)) + (input[at] * std::sin(angle));
      }
    }
    op.output = batch.blank(rig, shape, type);
    op.inverse = inverse;
    rig.run(op);
    CHECK_BATCH(batch, rig, op.output, expected, once_rounded(type, {1e-6, 1e-6}));
  }
}

}  // namespace

TEST_CASE("Rotary agrees with plain loops, also at late positions", "[ops][sequences]") {
  FOR_EACH_TYPE();
  check_rotary(rig, {1, 1, 1, 2}, type, {.turned = 1, .first_position = 3});
  check_rotary(rig, {2, 5, 3, 10}, type, {.turned = 2});
  check_rotary(rig, {2, 3, 9, 64}, type, {.turned = 7, .first_position = 1'000'000});
  check_rotary(rig, {1, 2, 2, 512}, type, {.turned = 1, .base = 5e5, .scaling = {8, 1, 4, 8192}});
  check_rotary(rig, {2, rig.many() / 20, 5, 2}, type, {.turned = 4});
}

TEST_CASE("Rotary agrees with plain loops at SmolLM2's shape", "[full][sequences]") {
  skip_unless_gpu_or_full();
  FOR_EACH_16_BIT_TYPE();
  using namespace smollm2;
  check_rotary(rig, {samples, length, heads + (2 * key_heads), 64}, type,
               {.turned = heads + key_heads, .base = 1e5});
}

TEST_CASE("Rotary's frequencies have the bits of Transformers', where it rounds to nearest",
          "[ops][sequences]") {
  for (const Fixture& known : Fixture("sequence_layers")["frequencies"].items()) {
    const std::vector<float> expected = known["values"].values_as<float>();
    const ops::Rotary op{.base = known["rope_theta"].number(),
                         .scaling = {.factor = known.number_or("factor", 1),
                                     .original_context = std::llround(
                                         known.number_or("original_max_position_embeddings", 0))}};
    CAPTURE(expected.size(), op.base, op.scaling.factor);
    std::vector<float> frequencies(expected.size());
    op.frequencies(frequencies);
    int different = 0;
    for (std::size_t i = 0; i < expected.size(); ++i) {
      CHECK(std::abs(frequencies[i] - expected[i]) <= 0x1p-22 * expected[i]);
      different += frequencies[i] == expected[i] ? 0 : 1;
    }
    CHECK(different == known.number_or("misrounded", 0));
  }
}

}  // namespace millrace::testing
