#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include <millrace/models/named_tensors.hpp>

namespace millrace {

/// A model's first output for one sample, token or pixel, and what it should be.
struct ScoredRow {
  std::span<const float> outputs;
  /// The class, the likeliest of soft ones, or the next token; -1 for values and labels.
  std::int32_t label = -1;
  /// Empty if the targets are integers, other than bytes.
  std::span<const float> targets;
  /// Of the row's whole sample: every output in f32, and every target as the batch has it.
  NamedTensors named_outputs, named_targets;
};

/// A figure of your own for every evaluation. It is made of sums over the rows, so it depends on
/// neither the batch size nor the devices. It runs on the host, one batch behind each device.
struct Metric {
  /// Its key in `Scores::metrics`; the evaluation "val" logs it as val_NAME.
  std::string name;
  /// Adds one row that is not padding. All devices' threads call it at once, each with its own
  /// sums.
  std::function<void(const ScoredRow& row, std::span<double> sums)> add;
  /// How many sums it keeps. Each starts at 0.
  int sums = 1;
  /// From the sums of all devices. If it is empty, the metric is the first sum over `rows`.
  std::function<double(std::span<const double> sums, std::int64_t rows)> result;
  /// For a `Monitor`.
  bool lower_is_better = false;
};

}  // namespace millrace
