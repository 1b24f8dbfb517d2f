#include <algorithm>

#include <millrace/base/error.hpp>
#include <millrace/models/average.hpp>

namespace millrace {

double Ema::memory(const Progress& progress) const {
  if (!(decay >= 0 && decay < 1) || batch_size < 1) {
    throw InputError("a moving average needs a decay from 0 to under 1, and the batch size");
  }
  const double steps =
      static_cast<double>(progress.total_epochs) / ((1 - decay) * static_cast<double>(batch_size));
  return std::max(std::min(steps, static_cast<double>(progress.total_steps) / 10), 2.0);
}

std::int64_t Ema::interval(const Progress& progress) const {
  return std::clamp<std::int64_t>(static_cast<std::int64_t>(memory(progress)) / 32, 1, 32);
}

double Ema::operator()(const Progress& progress) const {
  const std::int64_t every = interval(progress);
  if (progress.step <= every) return 1;
  if (progress.step % every != 0) return 0;
  const bool is_warming_up = unit == ScheduleUnit::epoch
                                 ? progress.epoch <= std::min(warmup, progress.total_epochs / 2)
                                 : progress.step <= std::min(warmup, progress.total_steps / 2);
  return is_warming_up ? 1 : static_cast<double>(every) / memory(progress);
}

}  // namespace millrace
