#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include <millrace/devices/device.hpp>
#include <millrace/models/scores.hpp>
#include <millrace/models/training.hpp>

namespace millrace::detail {

/// How many values the users' metrics add to the end of an evaluation's totals.
std::int64_t count_of_sums(const std::vector<Metric>& metrics);

/// From an evaluation's whole totals.
Scores scores_with_metrics(std::span<const double> totals, const Training& training,
                           bool has_classes);

/// One replica's sums of `Training::metrics`. The host scores each batch while the device runs the
/// next, and the sums join the totals that the replicas reduce.
class MetricSums {
 public:
  /// `outputs` is [rows, columns], and `targets` are those of the largest share.
  MetricSums(Device& device, const Training& training, const Shape& outputs,
             const TensorView& targets);

  /// f32, where an evaluation's pass must leave its outputs.
  const TensorView& outputs() const { return outputs_; }

  /// Forgets an evaluation that was left unfinished.
  void begin();
  /// Enqueues the copies of the pass just enqueued, and then waits for the batch before it.
  void add(const TensorView& targets);
  /// Waits for the last batch, and enqueues the copy of the sums.
  void finish(const TensorView& to);

 private:
  struct HostBatch {
    Tensor outputs, targets;
    std::int64_t samples = 0;
    EventPtr arrival;  // null once it is scored
  };

  void score(HostBatch& batch);

  Stream* stream_;
  const Training* training_;
  bool has_values_;
  Tensor outputs_;
  std::int64_t rows_per_sample_;
  std::array<HostBatch, 2> batches_;
  std::size_t next_ = 0;
  std::vector<double> sums_;
  Tensor pinned_sums_;
};

}  // namespace millrace::detail
