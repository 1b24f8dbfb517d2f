#pragma once

#include <cstdint>
#include <functional>

#include <millrace/models/schedules.hpp>

namespace millrace {

/// How far an average of the weights moves towards them after a step: 0 leaves it, and 1 copies
/// them. Like a `Schedule`, it keeps no state.
using Averaging = std::function<double(const Progress& progress)>;

/// The exponential moving average of torchvision's reference training, with limits for short runs.
struct Ema {
  /// torchvision's `--model-ema-decay`. The average remembers about the last
  /// 1 / ((1 - decay) * samples of an epoch) of the run, whatever its epochs and its batch size.
  double decay = 0.99998;
  std::int64_t batch_size = 1;
  /// It only copies for so long, or for half of the run if that is less.
  std::int64_t warmup = 0;
  ScheduleUnit unit = ScheduleUnit::epoch;

  /// The steps after which a weight's part has fallen to 1 / e: as `decay` says, but at most a
  /// tenth of the run, and at least 2.
  double memory(const Progress& progress) const;
  /// The steps between updates: 32, or fewer so that the memory spans 32 updates.
  std::int64_t interval(const Progress& progress) const;

  double operator()(const Progress& progress) const;
};

}  // namespace millrace
