#include <algorithm>
#include <cmath>
#include <numbers>

#include <millrace/base/error.hpp>
#include <millrace/models/schedules.hpp>

namespace millrace {
namespace {

std::int64_t units_done(ScheduleUnit unit, const Progress& progress) {
  return (unit == ScheduleUnit::epoch ? progress.epoch : progress.step) - 1;
}

double ratio(std::int64_t part, std::int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

double cosine_between(double first, double last, double fraction) {
  return last + ((first - last) * (1 + std::cos(std::numbers::pi * fraction)) / 2);
}

}  // namespace

double CosineRestarts::operator()(double base_rate, const Progress& progress) const {
  if (first_period < 1 || period_factor < 1) {
    throw InputError("cosine restarts need a period and a factor of at least 1");
  }
  std::int64_t done = units_done(unit, progress);
  std::int64_t period = first_period;
  if (period_factor == 1) done %= period;
  for (; done >= period; period *= period_factor) done -= period;
  return cosine_between(base_rate, min_rate, ratio(done, period));
}

double WarmupCosine::operator()(double base_rate, const Progress& progress) const {
  if (warmup < 0) throw InputError("a warm-up cannot be negative");
  const std::int64_t done = units_done(unit, progress);
  if (done < warmup) return base_rate * std::lerp(start_factor, 1.0, ratio(done, warmup));
  const std::int64_t total =
      unit == ScheduleUnit::epoch ? progress.total_epochs : progress.total_steps;
  const double fraction = ratio(done - warmup, std::max<std::int64_t>(total - warmup, 1));
  return cosine_between(base_rate, min_rate, std::min(fraction, 1.0));
}

double LinearDecay::operator()(double base_rate, const Progress& progress) const {
  if (warmup < 0) throw InputError("a warm-up cannot be negative");
  if (std::isnan(constant) || constant < 0 || constant > 1) {
    throw InputError("the constant share of a linear schedule must be from 0 to 1");
  }
  const auto total = static_cast<double>(progress.total_steps);
  const auto done = static_cast<double>(progress.step - 1);
  const double rise = unit == ScheduleUnit::epoch ? total * ratio(warmup, progress.total_epochs)
                                                  : static_cast<double>(warmup);
  if (done < rise) return base_rate * std::lerp(start_factor, 1.0, done / rise);
  const double start = std::max(rise, constant * total);
  if (done <= start) return base_rate;
  return done < total ? std::lerp(base_rate, min_rate, (done - start) / (total - start)) : min_rate;
}

double Noam::operator()(double base_rate, const Progress& progress) const {
  if (width < 1 || warmup < 1) throw InputError("noam needs a width and a warm-up of at least 1");
  const auto step = static_cast<double>(progress.step);
  return base_rate / std::sqrt(width) *
         std::min(1 / std::sqrt(step), step * std::pow(warmup, -1.5));
}

}  // namespace millrace
