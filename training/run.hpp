#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include <millrace/models/training.hpp>
#include <millrace/pipeline/graph.hpp>
#include <millrace/stages/bad_samples.hpp>
#include <millrace/stages/batch.hpp>
#include <millrace/stages/sample.hpp>
#include <millrace/stages/step.hpp>
#include <millrace/training/model_description.hpp>
#include <millrace/training/options.hpp>

namespace millrace {

/// What a graph learns. The optimizer, the precision and the first weights come from the options.
struct Objective {
  Model model;
  Loss loss = CrossEntropy{};
  std::vector<Metric> metrics;
  std::vector<ParameterGroup> groups;
  /// If set, it replaces that of --schedule.
  Schedule schedule;
  /// Has the last word, after any extension.
  std::function<void(Training&)> adjust;
};

/// What `App::wire` builds its graph from. Behind it lie the run folder, the devices, the ranks,
/// resuming, the time-out and the report. It is valid during that call; stages keep copies.
class Run {
 public:
  struct State;
  explicit Run(State& state) : state_(&state) {}

  /// With every default filled in. Where a saved model is scored, as in `eval`, `predict` and the
  /// end of `train`, they lack those of training but the recipe's name and the own options.
  const TrainOptions& options() const;
  const ModelDescription& model() const;
  /// Those of this process.
  const Devices& devices() const;
  /// For a `Reader`: the training set, then those that are evaluated.
  const std::vector<DatasetPtr>& datasets() const;
  /// As --on-bad-sample asks.
  const BadSamples& bad_samples() const;

  /// The `sample` stage, with the run's epochs, evaluations, saves and position. Small chunks
  /// spread costly samples over the threads, and large ones suit cheap samples.
  SampleSource sampler(std::int64_t chunk_size = 16) const;
  /// `shape` with the run's batch sizes and --prefetch.
  BatchShape sized(BatchShape shape) const;
  /// Adds the device stages, and what extensions change. `shape` is the one that `sized` gave.
  Flow<Step> data_parallel(const Flow<Batch>& batches, const BatchShape& shape,
                           Objective objective) const;

  /// For Millrace's own code.
  State& state() const { return *state_; }

 private:
  State* state_;
};

}  // namespace millrace
