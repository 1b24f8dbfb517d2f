#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include <millrace/devices/device.hpp>
#include <millrace/models/detail/output_layout.hpp>
#include <millrace/models/scores.hpp>
#include <millrace/models/training.hpp>

namespace millrace::detail {

/// How many values the host adds to the end of an evaluation's totals.
std::int64_t count_of_sums(const Training& training, Task task, const OutputLayout& outputs);

/// From an evaluation's whole totals.
Scores scores_with_metrics(std::span<const double> totals, const Training& training, Task task,
                           const OutputLayout& outputs);

/// One replica's counts of labels, if the targets are those, and its sums of `Training::metrics`.
/// The host scores each batch while the device runs the next, and the sums join the totals that the
/// replicas reduce.
class MetricSums {
 public:
  /// `targets` are those of the largest share.
  MetricSums(Device& device, const Training& training, OutputLayout outputs,
             const NamedTensors& targets);

  /// f32, where an evaluation's pass must leave its outputs.
  const TensorView& outputs() const { return outputs_; }

  /// Forgets an evaluation that was left unfinished.
  void begin();
  /// Enqueues the copies of the pass just enqueued, and then waits for the batch before it.
  void add(const NamedTensors& targets);
  /// Waits for the last batch, and enqueues the copy of the sums.
  void finish(const TensorView& to);

 private:
  struct HostBatch {
    Tensor outputs;
    Named<Tensor> targets;
    std::int64_t samples = 0;
    EventPtr arrival;  // null once it is scored
  };

  void score(HostBatch& batch);
  /// `row` has the sample's named tensors.
  void score_sample(ScoredRow& row);

  Stream* stream_;
  const Training* training_;
  bool has_values_;
  Task task_;
  OutputLayout layout_;
  Tensor outputs_;
  std::vector<float> wide_targets_;  // of one sample
  std::array<HostBatch, 2> batches_;
  std::size_t next_ = 0;
  std::vector<double> sums_;
  Tensor pinned_sums_;
};

}  // namespace millrace::detail
