#include <algorithm>
#include <cmath>
#include <numeric>

#include <catch2/matchers/catch_matchers_string.hpp>

#include "devices/support/rig.hpp"

namespace millrace::testing {
namespace {

/// Muon's X as the definition has it, in f64.
Values orthogonalized(Values x, const ops::MatrixPlace& matrix, int iterations) {
  // Element k of row i, of the matrix or of its transpose, whichever is wide.
  const std::int64_t side = matrix.short_side(), length = matrix.elements() / side;
  const auto at = [&](std::int64_t i, std::int64_t k) {
    return matrix.is_tall() ? (k * side) + i : (i * length) + k;
  };
  x = scaled(x, 1 / (std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0)) + 1e-7));
  for (; iterations > 0; --iterations) {
    Values once(x.size()), twice(x.size());  // A X and A A X
    for (const auto& [from, to] : {std::pair{&x, &once}, {&once, &twice}}) {
      for (std::int64_t pair = 0; pair < side * side; ++pair) {
        const std::int64_t i = pair / side, j = pair % side;
        double gram = 0;
        for (std::int64_t k = 0; k < length; ++k) gram += x[at(i, k)] * x[at(j, k)];
        for (std::int64_t k = 0; k < length; ++k) (*to)[at(i, k)] += gram * (*from)[at(j, k)];
      }
    }
    x = sum_of(scaled(x, 3.4445), sum_of(scaled(once, -4.7750), scaled(twice, 2.0315)));
  }
  return x;
}

/// One step at the rate 1/2 with the gradient scale 1/4, on matrices that lie 3 elements apart.
struct MuonCase {
  MuonCase(Rig& rig, DType type, const std::vector<Shape>& shapes) {
    std::int64_t count = 0;
    for (const Shape& shape : shapes) {
      matrices.push_back({count, shape[0], shape[1]});
      count += shape.elements() + 3;
    }
    weights = grid_values(count, 1);
    gradients = dense_values(count, 2);
    velocity = dense_values(count, 3);
    op = {{rig.put_state({.gradient_scale = 0.25F, .learning_rate = 0.25F}), rig.put(weights),
           rig.put(gradients), type == DType::f32 ? TensorView{} : rig.put(weights, type), 2, 0.5F,
           matrices},
          rig.put(velocity),
          0.75F};
  }

  /// Brings `weights` and `velocity` to where the op should leave them.
  void follow() {
    for (const ops::MatrixPlace& matrix : matrices) {
      const auto own = std::span(weights).subspan(matrix.offset, matrix.elements());
      Values x;
      for (std::int64_t i = matrix.offset; i < matrix.offset + matrix.elements(); ++i) {
        velocity[i] = (0.75 * velocity[i]) + (gradients[i] / 4);
        x.push_back(op.nesterov ? (gradients[i] / 4) + (0.75 * velocity[i]) : velocity[i]);
      }
      x = orthogonalized(x, matrix, op.iterations);
      const auto rows = static_cast<double>(matrix.rows);
      const double squares = std::inner_product(own.begin(), own.end(), own.begin(), 0.0);
      const double kept = 0.75 * (op.normalizes_weights ? std::sqrt(rows / squares) : 1);
      const double tall =
          op.scales_tall ? std::sqrt(rows / static_cast<double>(matrix.short_side())) : 1;
      for (std::size_t i = 0; i < own.size(); ++i) own[i] = (kept * own[i]) - (tall * x[i] / 2);
    }
  }

  void check(Rig& rig, double tolerance) const {
    const Values after = rig.get(op.target.weights);
    CHECK_CLOSE(after, weights, {tolerance});
    CHECK_CLOSE(rig.get(op.velocity), velocity, {2e-7});
    if (!op.target.rounded) return;
    CHECK_CLOSE(rig.get(op.target.rounded), rounded(after, op.target.rounded.type));
  }

  std::vector<ops::MatrixPlace> matrices;
  Values weights, gradients, velocity;
  ops::MuonUpdate op;
};

}  // namespace

TEST_CASE("Muon follows its definition on matrices of every form", "[ops][muon]") {
  FOR_EACH_TYPE_AND_PLACEMENT();
  MuonCase muon(rig, type, {{7, 45}, {37, 9}, {7, 45}, {12, 12}, {1, 5}, {6, 1}, {37, 9}});
  SECTION("the defaults") {}
  SECTION("none of them") {
    muon.op = {muon.op.target, muon.op.velocity, 0.75F, false, 3, false, true};
  }
  SECTION("many iterations") {
    muon.op.iterations = 7;
  }
  rig.run(muon.op);
  muon.follow();
  // The iterations magnify a rounding error some tens of times, and a GPU's are in 16 bits.
  const bool is_wide = type == DType::f32 || rig.device().kind() == DeviceKind::cpu;
  muon.check(rig, is_wide ? 5e-5 : type == DType::f16 ? 0x1p-5 : 0x1p-2);
}

TEST_CASE("Muon updates matrices that take many threads", "[ops][muon]") {
  Rig rig;
  MuonCase muon(rig, DType::f32, {{3, rig.many() / 3}, {4, 6}, {rig.many() / 3, 3}});
  muon.op.normalizes_weights = true;
  muon.op.scales_tall = false;
  rig.run(muon.op);
  muon.follow();
  muon.check(rig, 2e-6);
}

TEST_CASE("Muon leaves a skipped step alone, and makes nothing of zeros", "[ops][muon]") {
  FOR_EACH_TYPE();
  MuonCase muon(rig, type, {{7, 45}, {37, 9}});
  muon.op.normalizes_weights = true;
  const std::size_t count = muon.weights.size();
  SECTION("an overflow") {
    muon.op.target.state = rig.put_state({.skip = 1, .learning_rate = 1});
    muon.op.target.gradients = rig.put(Values(count, infinity));
  }
  SECTION("zeros") {
    muon.weights = muon.velocity = Values(count, 0);
    const ops::UpdateTarget& target = muon.op.target;
    for (const TensorView& all :
         {target.weights, target.gradients, muon.op.velocity, target.rounded}) {
      if (all) rig.run(ops::Zero{all});
    }
  }
  rig.run(muon.op);
  muon.check(rig, 0);
}

TEST_CASE("Muon refuses matrices that do not fit its tensors", "[ops][muon]") {
  Rig rig;
  MuonCase muon(rig, DType::f32, {{2, 3}, {2, 3}});
  muon.matrices[1].offset = GENERATE(5, 13);
  CHECK_THROWS_WITH(rig.run(muon.op), Catch::Matchers::StartsWith("MuonUpdate: "));
}

}  // namespace millrace::testing
