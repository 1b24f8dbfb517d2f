#pragma once

#include <cstdint>
#include <functional>

namespace millrace {

/// Where a run is. Steps and epochs count from 1.
struct Progress {
  std::int64_t step = 1;
  std::int64_t epoch = 1;
  std::int64_t total_steps = 1;
  std::int64_t total_epochs = 1;
};

/// The learning rate of a step, from the optimizer's own. It keeps no state, so it resumes exactly
/// and ignores the number of devices.
using Schedule = std::function<double(double base_rate, const Progress& progress)>;

enum class ScheduleUnit : std::uint8_t { epoch, step };

struct ConstantRate {
  double operator()(double base_rate, const Progress& /*progress*/) const { return base_rate; }
};

/// PyTorch's `CosineAnnealingWarmRestarts`.
struct CosineRestarts {
  std::int64_t first_period = 8;
  std::int64_t period_factor = 2;
  double min_rate = 0;
  ScheduleUnit unit = ScheduleUnit::epoch;

  double operator()(double base_rate, const Progress& progress) const;
};

/// PyTorch's `LinearLR` from `start_factor`, then `CosineAnnealingLR` over the rest of the run.
struct WarmupCosine {
  std::int64_t warmup = 0;
  double start_factor = 0.01;
  double min_rate = 0;
  ScheduleUnit unit = ScheduleUnit::epoch;

  double operator()(double base_rate, const Progress& progress) const;
};

/// A warm-up as `WarmupCosine`'s, the whole rate until the share `constant` of the run is done, and
/// then a line that falls at every step, and would reach `min_rate` one step after the last.
struct LinearDecay {
  double constant = 0;
  std::int64_t warmup = 0;
  double start_factor = 0.01;
  double min_rate = 0;
  ScheduleUnit unit = ScheduleUnit::step;  // of `warmup`

  double operator()(double base_rate, const Progress& progress) const;
};

/// base_rate * width^-0.5 * min(step^-0.5, step * warmup^-1.5); the usual base rate is 1.
struct Noam {
  std::int64_t width = 512;
  std::int64_t warmup = 16'000;

  double operator()(double base_rate, const Progress& progress) const;
};

}  // namespace millrace
