#include <algorithm>
#include <cmath>
#include <span>

#include "devices/support/model_shapes.hpp"
#include "devices/support/repeated_batch.hpp"

namespace millrace::testing {
namespace {

// A probability is good to a few steps of f32 near 1.
constexpr Tolerance gradient_tolerance{.absolute = 4e-7, .relative = 2e-6};
constexpr Tolerance loss_tolerance{.absolute = 1e-6, .relative = 2e-6};

struct Scores {
  Values losses, predictions, gradient;
};

Scores cross_entropy(Rig& rig, const TensorView& logits, const Values& targets, float smoothing,
                     const ops::LossGradient& gradient) {
  const TensorView losses = rig.blank({logits.shape[0]}, DType::f32);
  const TensorView predictions = rig.blank(losses.shape, DType::i32);
  rig.run(ops::CrossEntropy{logits, rig.put(targets, DType::i32), losses, predictions, gradient,
                            smoothing});
  return {rig.get(losses), rig.get(predictions),
          gradient.output ? rig.get(gradient.output) : Values{}};
}

Scores plain_cross_entropy(const Values& logits, const Values& targets, double smoothing) {
  const std::size_t classes = logits.size() / targets.size();
  Scores scores;
  for (std::size_t r = 0; r < targets.size(); ++r) {
    const auto row = std::span(logits).subspan(r * classes, classes);
    double total = 0;
    for (const double logit : row) total += std::exp(logit);
    double loss = 0;
    for (std::size_t c = 0; c < classes; ++c) {
      const double wanted = (smoothing / classes) + (c == targets[r] ? 1 - smoothing : 0);
      loss -= wanted * (row[c] - std::log(total));
      scores.gradient.push_back((std::exp(row[c]) / total) - wanted);
    }
    scores.losses.push_back(loss);
    scores.predictions.push_back(std::ranges::max_element(row) - row.begin());
  }
  return scores;
}

/// As a model's step runs it: in place, with a mean's scale and a loss scale.
void check_model_loss(Rig& rig, const Shape& shape, std::int64_t classes, float smoothing,
                      DType type) {
  CAPTURE(to_string(shape), to_string(type));
  const RepeatedBatch batch(shape[0], distinct_rows);
  const Values logits = scaled(grid_values(batch.distinct() * classes, 5), 2);
  Values targets;
  for (std::int64_t r = 0; r < batch.distinct(); ++r) {
    const std::int64_t target = r * (classes - 1) / (distinct_rows - 1);
    targets.push_back(target);
  }
  const auto padded = [&](const Values& rows, double filler) {
    Values all(batch.distinct(shape).elements(), filler);
    for (std::int64_t r = 0; r < batch.distinct(); ++r) {
      std::copy_n(&rows[r * classes], classes, &all[r * shape[1]]);
    }
    return all;
  };
  const TensorView both = batch.put(rig, padded(logits, 100), shape, type);
  const ops::CrossEntropy op{both,
                             batch.put(rig, targets, {shape[0]}, DType::i32),
                             batch.blank(rig, {shape[0]}, DType::f32),
                             batch.blank(rig, {shape[0]}, DType::i32),
                             {both, 1.0F / shape[0], rig.put(Values{0x1p16})},
                             smoothing,
                             classes};
  rig.run(op);
  const Scores expected = plain_cross_entropy(logits, targets, smoothing);
  const double scale = 0x1p16 / shape[0];
  CHECK_BATCH(batch, rig, op.losses, expected.losses, loss_tolerance);
  CHECK_BATCH(batch, rig, op.predictions, expected.predictions);
  // Most probabilities are near 1 / classes, so the absolute bound shrinks with that.
  CHECK_BATCH(batch, rig, both, padded(scaled(expected.gradient, scale), 0),
              once_rounded(type, {4e-6 * scale / classes, 4e-6}));
}

}  // namespace

TEST_CASE("CrossEntropy agrees with PyTorch", "[ops]") {
  FOR_EACH_TYPE_AND_PLACEMENT();
  for (const Fixture& given : Fixture("ops")["cross_entropy"].items()) {
    const TensorView logits = rig.put(given["logits"], type);
    const ops::LossGradient gradient{rig.blank(logits.shape, type), 0.125F, rig.put(Values{8})};
    const auto smoothing = static_cast<float>(given["smoothing"].number());
    const Scores with = cross_entropy(rig, logits, given["targets"].values(), smoothing, gradient);
    CHECK_CLOSE(with.losses, given["losses"].values(), loss_tolerance);
    CHECK_CLOSE(with.predictions, given["predictions"].values());
    CHECK_CLOSE(with.gradient, given["gradient"].values(), once_rounded(type, gradient_tolerance));
    CHECK_CLOSE(cross_entropy(rig, logits, given["targets"].values(), smoothing, {}).losses,
                with.losses);
    CHECK_CLOSE(rig.get(logits), given["logits"].values());
  }
}

TEST_CASE("CrossEntropy works at any size, and picks the first of equal logits", "[ops]") {
  FOR_EACH_TYPE_AND_PLACEMENT();
  for (const Shape& shape : {Shape{1, 1}, Shape{67, 3}, Shape{5, 64}, Shape{3, rig.many() / 3}}) {
    INFO(to_string(shape));
    const Values logits = grid_values(shape.elements(), 5);
    Values targets(shape[0]);
    for (std::int64_t r = 0; r < shape[0]; ++r) targets[r] = ((r + 1) * (shape[1] - 1)) % shape[1];
    const Scores expected = plain_cross_entropy(logits, targets, 0.25);
    const Scores scores = cross_entropy(rig, rig.put(logits, shape, type), targets, 0.25F,
                                        {rig.blank(shape, type), 0.5F});
    CHECK_CLOSE(scores.losses, expected.losses, loss_tolerance);
    CHECK_CLOSE(scores.predictions, expected.predictions);
    CHECK_CLOSE(scores.gradient, scaled(expected.gradient, 0.5),
                once_rounded(type, gradient_tolerance));
  }
}

TEST_CASE("CrossEntropy ignores padding columns, and may write over its logits",
          "[ops][sequences]") {
  FOR_EACH_TYPE();
  const float smoothing = GENERATE(0.0F, 0.25F);
  for (const std::int64_t classes : {std::int64_t{1}, std::int64_t{61}, rig.many() / 3}) {
    CAPTURE(smoothing, classes);
    const std::int64_t width = (classes + 64) / 64 * 64;
    const Values logits = grid_values(2 * classes, 5);
    const Values targets{static_cast<double>(classes - 1), 0};
    const Scores expected = plain_cross_entropy(logits, targets, smoothing);
    // Two more rows have no target, and one within the padding.
    const auto padded = [&](const Values& rows, double even, double odd) {
      Values all(4 * width);
      for (std::int64_t i = 0; i < 2 * width; ++i) {
        const double filler = i % 2 == 0 ? even : odd;
        all[i] = i % width < classes ? rows[(i / width * classes) + (i % width)] : filler;
      }
      return all;
    };
    const TensorView both = rig.put(padded(logits, 100, not_a_number), {4, width}, type);
    const TensorView losses = rig.blank({4}, DType::f32);
    const TensorView predictions = rig.blank({4}, DType::i32);
    rig.run(ops::CrossEntropy{both,
                              rig.put({targets[0], 0, -1, targets[0] + 1}, DType::i32),
                              losses,
                              predictions,
                              {both},
                              smoothing,
                              classes});
    const auto start = [&](Values values, std::int64_t count) {
      values.resize(count);
      return values;
    };
    CHECK(std::isnan(rig.get(losses).back()));
    CHECK_CLOSE(start(rig.get(losses), 3), start(expected.losses, 3), loss_tolerance);
    CHECK_CLOSE(rig.get(predictions), start(expected.predictions, 4));
    CHECK_CLOSE(start(rig.get(both), 3 * width), start(padded(expected.gradient, 0, 0), 3 * width),
                once_rounded(type, gradient_tolerance));
  }
}

TEST_CASE("CrossEntropy agrees with plain loops at the models' shapes", "[full]") {
  skip_unless_gpu_or_full();
  FOR_EACH_TYPE();
  check_model_loss(rig, {100, 10}, 10, 0, type);
  check_model_loss(rig, {128, 10}, 10, 0.05F, type);
  check_model_loss(rig, {256, 1000}, 1000, 0.05F, type);
  using namespace gpt2_small;
  check_model_loss(rig, {rows, padded_vocabulary}, vocabulary, 0, type);
}

TEST_CASE("CrossEntropy shows bad rows as NaN, and spares the others", "[ops]") {
  FOR_EACH_TYPE_AND_PLACEMENT();
  const Values logits{0, 1, not_a_number, 1, infinity, 1, not_a_number, not_a_number, -infinity, 1};
  const Scores scores = cross_entropy(rig, rig.put(logits, {5, 2}, type), {2, 1, 1, -100, 1}, 0,
                                      {rig.blank({5, 2}, type)});
  for (int row = 0; row < 3; ++row) {
    CAPTURE(row);
    CHECK(std::isnan(scores.losses[row]));
    CHECK(std::isnan(scores.gradient[(2 * row) + 1]));
  }
  CHECK_CLOSE(Values(scores.losses.begin() + 3, scores.losses.end()), {0, 0});
  CHECK_CLOSE(Values(scores.gradient.begin() + 6, scores.gradient.end()), {0, 0, 0, 0});
  for (const double best : scores.predictions) CHECK((best == 0 || best == 1));
}

TEST_CASE("a loss scale lifts a gradient out of f16's underflow, or overflows it", "[ops]") {
  Rig rig;
  const auto gradient = [&](float scale, double loss_scale) {
    const ops::LossGradient to{rig.blank({1, 2}, DType::f16), scale, rig.put(Values{loss_scale})};
    return cross_entropy(rig, rig.put({0, 0}, {1, 2}, DType::f16), {0}, 0, to).gradient;
  };
  CHECK_CLOSE(gradient(0x1p-30F, 1), {0, 0});
  CHECK_CLOSE(gradient(0x1p-30F, 0x1p20), {-0x1p-11, 0x1p-11});
  CHECK_CLOSE(gradient(1, 0x1p20), {-infinity, infinity});
}

TEST_CASE("MeanSquaredError agrees with PyTorch", "[ops]") {
  FOR_EACH_TYPE_AND_PLACEMENT();
  const Fixture given = Fixture("ops")["mean_squared_error"];
  const TensorView outputs = rig.put(given["outputs"], type);
  const TensorView targets = rig.put(given["targets"], DType::f32);
  const TensorView gradient = rig.blank(outputs.shape, type);
  for (const TensorView& to : {TensorView{}, gradient}) {
    const TensorView losses = rig.blank({outputs.shape[0]}, DType::f32);
    rig.run(ops::MeanSquaredError{outputs, targets, losses, {to, 0.25F, rig.put(Values{16})}});
    CHECK_CLOSE(rig.get(losses), given["losses"].values(), {0, 3e-7});
  }
  CHECK_CLOSE(rig.get(gradient), scaled(given["gradient"].values(), 4),
              once_rounded(type, {0, 3e-7}));
}

TEST_CASE("MeanSquaredError works at any size", "[ops]") {
  FOR_EACH_TYPE_AND_PLACEMENT();
  for (const Shape& shape : {Shape{67, 1}, Shape{rig.many() / 1001, 1001}}) {
    const Values outputs = grid_values(shape.elements(), 6);
    const Values targets = dense_values(shape.elements(), 7);
    const Values errors = sum_of(outputs, scaled(targets, -1));
    const std::int64_t width = shape[1];
    Values expected(shape[0]);
    for (std::size_t i = 0; i < errors.size(); ++i) expected[i / width] += errors[i] * errors[i];
    const TensorView losses = rig.blank({shape[0]}, DType::f32);
    const TensorView gradient = rig.blank(shape, type);
    rig.run(ops::MeanSquaredError{
        rig.put(outputs, shape, type), rig.put(targets, shape, DType::f32), losses, {gradient}});
    CHECK_CLOSE(rig.get(losses), scaled(expected, 1.0 / width), {0, 2e-6});
    CHECK_CLOSE(rig.get(gradient), scaled(errors, 2.0 / width), once_rounded(type, {0, 3e-7}));
  }
}

TEST_CASE("AccumulateMetrics adds to its totals, overall and by class", "[ops]") {
  const DType type = GENERATE(DType::f32, DType::f64);
  FOR_EACH_PLACEMENT();
  const TensorView losses = rig.put({1, 2, 4, not_a_number, 16, 32});
  const TensorView predictions = rig.put({0, 1, 1, 0, 1, 0}, DType::i32);
  const TensorView targets = rig.put({0, 0, 1, -1, 1, 2}, DType::i32);

  const TensorView by_class = rig.put(Values(9, 100), type);
  rig.run(ops::AccumulateMetrics{losses, predictions, targets, by_class});
  CHECK_CLOSE(rig.get(by_class), {155, 105, 103, 101, 102, 102, 103, 102, 102});

  const TensorView overall = rig.put(Values(3, 0), type);
  rig.run(ops::AccumulateMetrics{losses, predictions, targets, overall});
  rig.run(ops::AccumulateMetrics{losses.rows(0, 3), {}, {}, overall});
  CHECK_CLOSE(rig.get(overall), {62, 8, 3});
}

TEST_CASE("AccumulateMetrics sums many rows in f64", "[ops]") {
  Rig rig;
  constexpr int rows = 3001;
  Values losses(rows, 1);
  losses[0] = 0x1p30;
  const TensorView labels = rig.put(Values(rows, 0), DType::i32);
  const TensorView totals = rig.put(Values(6, 0), DType::f64);
  rig.run(ops::AccumulateMetrics{rig.put(losses), labels, labels, totals});
  CHECK_CLOSE(rig.get(totals), {0x1p30 + rows - 1, rows, rows, rows, rows, rows});
}

TEST_CASE("CountTopHits ranks ties as scikit-learn does", "[ops][images]") {
  FOR_EACH_TYPE_AND_PLACEMENT();
  const auto hits = [&](const Values& logits, const Values& targets, int k) {
    const TensorView total = rig.put(Values{10}, DType::f64);
    const Shape shape{std::ssize(targets), std::ssize(logits) / std::ssize(targets)};
    rig.run(
        ops::CountTopHits{rig.put(logits, shape, type), rig.put(targets, DType::i32), total, k});
    return rig.get(total)[0] - 10;
  };
  // The classes rank 3, 1, 4, 2, 0.
  const Values ranks{4, 1, 3, 0, 2};
  for (int target = 0; target < 5; ++target) {
    for (int k = 1; k <= 6; ++k) {
      CHECK(hits({-infinity, 2, 0, 2, 0}, Values(1, target), k) == (ranks[target] < k ? 1 : 0));
    }
  }
  CHECK(hits({1, 2, 1, 2, 1, not_a_number, 1, 2}, {-1, 2, 1, 0}, 2) == 1);

  // Row r wants class 2r, and ranks it 69 - 2r.
  Values logits;
  Values targets;
  for (int row = 0; row < 35; ++row) {
    for (int i = 0; i < 70; ++i) logits.push_back(i);
    targets.push_back(2 * row);
  }
  CHECK(hits(logits, targets, 5) == 2);
  CHECK(hits(logits, targets, 70) == 35);
}

TEST_CASE("CountTopHits takes ImageNet's batch", "[ops][images]") {
  skip_on_mocks();
  FOR_EACH_16_BIT_TYPE();
  constexpr int classes = 1000;
  const RepeatedBatch batch(256, distinct_rows);
  Values logits = grid_values(distinct_rows * classes, 1);
  Values targets;
  double expected = 0;
  // In row r, r classes beat the target.
  for (int r = 0; r < distinct_rows; ++r) {
    targets.push_back(classes - 1 - r);
    logits[(r * classes) + classes - 1 - r] = 3;
    for (int i = 0; i < r; ++i) logits[(r * classes) + (79 * i)] = 4;
    if (r < 5) expected += batch.copies()[r];
  }
  const TensorView hits = rig.put(Values{0}, DType::f64);
  rig.run(ops::CountTopHits{batch.put(rig, logits, {batch.rows(), classes}, type),
                            batch.put(rig, targets, {batch.rows()}, DType::i32), hits});
  CHECK_CLOSE(rig.get(hits), {expected});
}

}  // namespace millrace::testing
