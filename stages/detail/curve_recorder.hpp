#pragma once

#include <cstdint>
#include <vector>

#include <millrace/pipeline/report.hpp>
#include <millrace/stages/step.hpp>

namespace millrace::detail {

/// A series in at most 512 points. When they run out, neighbours merge.
class ThinnedSeries {
 public:
  /// A point is at the last of its `x`, and is its amounts over its weights.
  void add(double x, double amount, double weight = 1);
  std::vector<std::pair<double, double>> points() const;

 private:
  struct Bin {
    double x = 0, amount = 0, weight = 0;
  };

  std::vector<Bin> bins_;
  std::int64_t per_bin_ = 1;
  std::int64_t in_last_bin_ = 1;
};

/// A run's loss, accuracy and rate over its steps.
class CurveRecorder {
 public:
  explicit CurveRecorder(bool counts_tokens) : counts_tokens_(counts_tokens) {}

  void add(const Step& step);
  /// Also sets the report's rate and unit, if the run has trained.
  void report(const Pace& pace, GraphReport& report) const;

 private:
  double amount_of(const Pace& pace) const;

  bool counts_tokens_;
  ThinnedSeries loss_, accuracy_, val_loss_, val_accuracy_, rate_;
  /// The pace at the step before.
  std::int64_t steps_ = 0;
  double amount_ = 0, seconds_ = 0;
};

}  // namespace millrace::detail
