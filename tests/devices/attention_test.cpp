#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include <millrace/devices/random.hpp>

#include "devices/support/attention_case.hpp"
#include "devices/support/model_shapes.hpp"
#include "devices/support/repeated_batch.hpp"

namespace millrace::testing {
namespace {

/// A GPU rounds probabilities and their gradients to a 16-bit type, and they meet values up to 2.
Tolerance tolerance_of(DType type, double roundings) {
  const double step = once_rounded(type, {}).relative;
  return once_rounded(type, {roundings * ((2 * step) + 3e-6), 3e-6});
}

/// Runs both passes, and the forward one again without log sums.
struct Passes {
  Passes(Rig& rig, const AttentionCase& given, DType type, const ops::FusedDropout& dropout)
      : forward{rig.put(given.projections, given.packed(), type), rig.blank(given.merged(), type),
                rig.blank({given.samples, given.heads, given.length}, DType::f32), dropout,
                given.causal},
        alone(rig.blank(given.merged(), type)),
        gradient(rig.blank(given.packed(), type)) {
    rig.run(forward);
    rig.run(ops::Attention{forward.projections, alone, {}, dropout, given.causal});
    rig.run(ops::AttentionGradient{forward, rig.put(given.output_gradient, given.merged(), type),
                                   gradient});
  }

  ops::Attention forward;
  TensorView alone, gradient;
};

void check(Rig& rig, AttentionCase given, DType type, const ops::FusedDropout& dropout = {}) {
  INFO(to_string(given.packed()));
  given.compute(dropout.probability);
  const Passes passes(rig, given, type, dropout);
  const double gain = 1 / (1 - dropout.probability);
  CHECK_CLOSE(rig.get(passes.forward.output), given.output, tolerance_of(type, gain));
  CHECK_CLOSE(rig.get(passes.alone), given.output, tolerance_of(type, gain));
  CHECK_CLOSE(rig.get(passes.forward.log_sums), given.log_sums, {1e-5, 1e-5});
  CHECK_CLOSE(rig.get(passes.gradient), given.gradient, tolerance_of(type, 3 * gain));
}

/// A late token's results are small means of many terms, so each gets a bound of its own.
void check_long(Rig& rig, AttentionCase& given, DType type, const ops::FusedDropout& dropout) {
  given.compute(dropout.probability);
  const Passes passes(rig, given, type, dropout);
  const RepeatedBatch batch(given.samples);
  const Tolerance close = once_rounded(type, {1e-5, 1e-5});
  const Values slack = given.slack(given.output_squares, type);
  CHECK_BATCH(batch, rig, passes.forward.output, given.output, close, slack);
  CHECK_BATCH(batch, rig, passes.alone, given.output, close, slack);
  CHECK_CLOSE(rig.get(passes.forward.log_sums), given.log_sums, {1e-5, 1e-5});
  CHECK_BATCH(batch, rig, passes.gradient, given.gradient, close,
              given.slack(given.gradient_squares, type));
}

/// Sets `given.kept` to the device's mask, and returns the share of the visible places in it. With
/// equal scores, and unit vectors as the values of some keys, the output shows those keys' part.
double read_mask(Rig& rig, AttentionCase& given, DType type, const ops::FusedDropout& dropout) {
  const std::int64_t length = given.length;
  const RepeatedBatch alike(given.samples, 1);
  const ops::Attention op{rig.reserve(given.packed(), type), rig.blank(given.merged(), type),
                          rig.blank({given.samples, given.heads, length}, DType::f32), dropout,
                          given.causal};
  std::int64_t count = 0;
  for (std::int64_t first = 0; first < length; first += given.size) {
    const std::int64_t keys = std::min(given.size, length - first);
    Values probe(alike.distinct(given.packed()).elements());
    for (std::int64_t i = 0; i < given.heads * keys; ++i) {
      probe[given.packed_at(i / keys, first + (i % keys), 2) + (i % keys)] = 1;
    }
    alike.write(rig, probe, op.projections);
    rig.run(op);
    const Values shown = rig.get(op.output);
    for (std::int64_t row = 0; row < given.samples * given.heads * length; ++row) {
      const double* from = &shown[given.merged_at(row / length, row % length)];
      std::uint8_t* to = &given.kept[(row * length) + first];
      for (std::int64_t i = 0; i < keys; ++i) count += to[i] = from[i] != 0 ? 1 : 0;
    }
  }
  const std::int64_t places = given.causal ? length * (length + 1) / 2 : length * length;
  return static_cast<double>(count) / static_cast<double>(given.samples * given.heads * places);
}

void check_cached(Rig& rig, DType type, std::int64_t heads, std::int64_t size, std::int64_t context,
                  const std::vector<int>& pieces, std::int64_t key_heads = 0) {
  CAPTURE(size, pieces, key_heads);
  AttentionCase given(1, std::reduce(pieces.begin(), pieces.end()), heads, size, key_heads);
  given.compute();
  // What has not been stored is NaN.
  const TensorView cache = rig.blank({2, given.key_heads, context, size}, type);
  Values outputs;
  std::int64_t position = 0;
  for (const int piece : pieces) {
    const auto start = given.projections.begin() + given.packed_at(0, position, 0);
    const Shape shape{piece, given.packed()[2], size};
    const TensorView output = rig.blank({piece, heads, size}, type);
    rig.run(ops::CachedAttention{rig.put(Values(start, start + shape.elements()), shape, type),
                                 cache, output, position});
    const Values values = rig.get(output);
    outputs.insert(outputs.end(), values.begin(), values.end());
    position += piece;
  }
  rig.get(cache);
  CHECK_CLOSE(outputs, given.output, tolerance_of(type, 1));
}

}  // namespace

TEST_CASE("Attention and its gradient agree with plain loops", "[ops][sequences]") {
  FOR_EACH_TYPE();
  check(rig, {1, 1, 1, 1}, type);
  check(rig, {2, 1, 2, 8}, type);
  check(rig, {2, 7, 3, 5}, type);
  check(rig, {2, 16, 2, 16}, type);
  check(rig, {1, 33, 1, 20}, type);
  check(rig, {1, 37, 2, 8}, type);
  check(rig, {1, 9, 1, 64}, type);
}

TEST_CASE("unmasked Attention has a finite gradient if all scores are low", "[ops][sequences]") {
  FOR_EACH_16_BIT_TYPE();
  const std::int64_t length = GENERATE(64, 192, 197);
  if (length > 64 && needs_small_sizes()) return;
  AttentionCase given(1, length, 1, 16, 1, false);
  for (std::int64_t t = 0; t < length; ++t) {
    given.projections[given.packed_at(0, t, 0)] = 4;
    given.projections[given.packed_at(0, t, 1)] = -128;
  }
  const Values gradient = rig.get(Passes(rig, given, type, {}).gradient);
  CHECK(std::ranges::all_of(gradient, [](double value) { return std::isfinite(value); }));
}

TEST_CASE("Attention over a hundred tokens agrees with plain loops", "[ops][sequences]") {
  skip_on_mocks();
  FOR_EACH_TYPE();
  check(rig, {2, 101, 2, 40}, type);
}

TEST_CASE("Attention agrees with plain loops at GPT-2's shape", "[full][sequences]") {
  skip_unless_gpu_or_full();
  // Compute capability 10 takes a dropout rate in sixteenths.
  const float probability = GENERATE(0.0F, 0.125F);
  CAPTURE(probability);
  FOR_EACH_16_BIT_TYPE();
  using namespace gpt2_small;
  AttentionCase given(samples, length, heads, width / heads);
  Values keys(samples);
  std::iota(keys.begin(), keys.end(), 5);
  const ops::FusedDropout dropout{rig.put(keys, DType::i64), 3, probability};
  if (probability > 0) {
    // Chance moves the share by 5e-5, and drawing single bytes by up to 1/256.
    CHECK(std::abs(read_mask(rig, given, type, dropout) - (1 - probability)) < 0.005);
    std::set<std::vector<std::uint8_t>> last_rows;
    for (std::int64_t head = 1; head <= samples * heads; ++head) {
      const auto end = given.kept.begin() + (head * length * length);
      last_rows.emplace(end - length, end);
    }
    CHECK(std::ssize(last_rows) == samples * heads);
  }
  check_long(rig, given, type, dropout);
}

TEST_CASE("Attention without a mask or with grouped keys agrees with plain loops",
          "[ops][sequences]") {
  FOR_EACH_TYPE();
  const bool causal = GENERATE(false, true);
  CAPTURE(causal);
  check(rig, {1, 1, 2, 8, 1, causal}, type);
  check(rig, {2, 9, 2, 8, 2, causal}, type);
  // A GPU's plain path batches the key heads of the first, and the samples of the second.
  check(rig, {2, 7, 6, 8, 3, causal}, type);
  check(rig, {3, 6, 4, 5, 2, causal}, type);
  check(rig, {1, 35, 3, 16, 1, causal}, type);
}

TEST_CASE("Attention stays within its rounding where eight heads share a key", "[ops][sequences]") {
  FOR_EACH_16_BIT_TYPE();
  AttentionCase given(1, 24, 8, 16, 1);
  check_long(rig, given, type, {});
}

TEST_CASE("Attention over ViT's 197 tokens agrees with plain loops", "[ops][sequences]") {
  skip_on_mocks();
  FOR_EACH_TYPE();
  AttentionCase given(1, vit_base::length, 2, 64, GENERATE(1, 2), false);
  check_long(rig, given, type, {});
}

TEST_CASE("Attention agrees with plain loops at ViT's and Llama's shapes", "[full][sequences]") {
  skip_unless_gpu_or_full();
  FOR_EACH_16_BIT_TYPE();
  for (AttentionCase given :
       {AttentionCase(8, vit_base::length, vit_base::heads, 64, 0, false),
        AttentionCase(2, smollm2::length, smollm2::heads, 64, smollm2::key_heads),
        AttentionCase(1, 300, 32, 128, 8)}) {
    INFO(to_string(given.packed()));
    check_long(rig, given, type, {});
  }
}

TEST_CASE("Attention bears scores whose exponentials overflow", "[ops][sequences]") {
  FOR_EACH_TYPE();
  AttentionCase given(1, 6, 1, 16);
  for (std::int64_t t = 0; t < given.length; ++t) {
    given.projections[given.packed_at(0, t, 0)] = t % 2 == 0 ? 64 : -64;
    given.projections[given.packed_at(0, t, 1)] = 16.0 + (4.0 * static_cast<double>(t));
  }
  given.compute();
  const TensorView output = rig.blank(given.merged(), type);
  rig.run(ops::Attention{rig.put(given.projections, given.packed(), type), output});
  CHECK_CLOSE(rig.get(output), given.output, tolerance_of(type, 1));
}

TEST_CASE("Attention keeps a NaN, within its head", "[ops][sequences]") {
  FOR_EACH_TYPE();
  AttentionCase given(1, 3, 2, 8);
  given.projections[given.packed_at(0, 2, 1)] = not_a_number;
  const TensorView output = rig.blank(given.merged(), type);
  rig.run(ops::Attention{rig.put(given.projections, given.packed(), type), output});
  const Values values = rig.get(output);
  CHECK(std::isnan(values[given.merged_at(0, 2)]));
  CHECK(std::isfinite(values[given.merged_at(1, 2)]));
}

TEST_CASE("Attention's plain path drops what Dropout would", "[ops][sequences]") {
  FOR_EACH_TYPE();
  const auto [key_heads, causal] = GENERATE(table<int, bool>({{2, true}, {1, false}}));
  // cuDNN takes no head of this size. With an odd length, every other row starts on an odd draw.
  for (const std::int64_t length : {1, 6, 35}) {
    AttentionCase given(2, length, 2, 5, key_heads, causal);
    const Values keys{11, 1e15};
    const ops::FusedDropout dropout{rig.put(keys, DType::i64), 7, 0.25F};
    const std::size_t each = given.kept.size() / 2;
    for (std::size_t i = 0; i < given.kept.size(); ++i) {
      const Random random = Random(static_cast<std::uint64_t>(keys[i / each])).fork(dropout.site);
      const auto half = static_cast<std::uint32_t>(random.at(i % each / 2) >> (i % each % 2 * 32));
      given.kept[i] = half >= ops::dropout_threshold(0.25F) ? 1 : 0;
    }
    check(rig, given, type, dropout);
  }
}

TEST_CASE("Attention's gradient drops what its forward pass did", "[ops][sequences]") {
  FOR_EACH_TYPE();
  const auto [key_heads, causal] = GENERATE(table<int, bool>({{2, true}, {1, false}}));
  AttentionCase given(2, 16, 2, 16, key_heads, causal);
  const ops::FusedDropout dropout{rig.put({5, 6}, DType::i64), 3, 0.5F};
  // Half of 544 places or more, give or take five deviations.
  CHECK(std::abs(read_mask(rig, given, type, dropout) - 0.5) < 0.11);
  check(rig, given, type, dropout);
}

TEST_CASE("CachedAttention gives the whole text's attention, in any pieces", "[ops][sequences]") {
  FOR_EACH_TYPE();
  const std::int64_t size = GENERATE(5, 16);
  // The longer text fills its cache.
  check_cached(rig, type, 2, size, 37, GENERATE(std::vector{1, 1, 3, 1}, std::vector{34, 1, 2}));
}

TEST_CASE("CachedAttention shares each cached key among its heads", "[ops][sequences]") {
  FOR_EACH_TYPE();
  check_cached(rig, type, 6, 8, 9, {3, 1, 2, 1}, GENERATE(1, 2));
}

TEST_CASE("CachedAttention fills GPT-2's and SmolLM2's contexts", "[full][sequences]") {
  skip_unless_gpu_or_full();
  FOR_EACH_16_BIT_TYPE();
  using namespace gpt2_small;
  check_cached(rig, type, heads, width / heads, length, {500, 1, 520, 2, 1});
  check_cached(rig, type, smollm2::heads, 64, 2048, {2040, 1, 7}, smollm2::key_heads);
}

}  // namespace millrace::testing
