#include "datasets/transforms/chi_square.hpp"

#include <cmath>

#include <catch2/catch_test_macros.hpp>

namespace millrace::testing {

double chi_square_limit(double freedom) {
  const double variance = 2 / (9 * freedom);
  return freedom * std::pow(1 - variance + (4 * std::sqrt(variance)), 3);
}

void check_draws(const Distribution& expected, int draws,
                 const std::function<Outcome(Random&)>& draw) {
  Distribution seen;
  for (int i = 0; i < draws; ++i) {
    Random random = Random(5).fork(i);
    ++seen[draw(random)];
  }
  for (const auto& [outcome, count] : seen) {
    CAPTURE(outcome);
    REQUIRE(expected.contains(outcome));
  }
  double chi_square = 0;
  for (const auto& [outcome, share] : expected) {
    chi_square += std::pow(seen[outcome] - (share * draws), 2) / (share * draws);
  }
  CHECK(chi_square < chi_square_limit(expected.size() - 1));
}

Outcome outcome_of(const detail::Augmentation& first, const detail::Augmentation& second) {
  return {static_cast<double>(first.operation), first.magnitude,
          static_cast<double>(second.operation), second.magnitude};
}

}  // namespace millrace::testing
