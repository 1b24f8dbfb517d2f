#pragma once

#include <array>
#include <functional>
#include <map>

#include <millrace/datasets/augment/operations.hpp>
#include <millrace/devices/random.hpp>

namespace millrace::testing {

using Outcome = std::array<double, 4>;
/// The share of each outcome.
using Distribution = std::map<Outcome, double>;

Outcome outcome_of(const detail::Augmentation& first, const detail::Augmentation& second = {});

/// Four deviations above the mean, by Wilson and Hilferty's approximation.
double chi_square_limit(double freedom);

/// The seeds are fixed, so it gives the same answer on every run.
void check_draws(const Distribution& expected, int draws,
                 const std::function<Outcome(Random&)>& draw);

}  // namespace millrace::testing
