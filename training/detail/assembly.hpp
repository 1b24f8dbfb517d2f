#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <millrace/stages/image_cache.hpp>
#include <millrace/stages/replicas.hpp>
#include <millrace/stages/run_state.hpp>
#include <millrace/training/app.hpp>
#include <millrace/training/detail/process_group.hpp>
#include <millrace/training/detail/run_data.hpp>
#include <millrace/training/resume/run_record.hpp>
#include <millrace/training/resume/start.hpp>
#include <millrace/training/summary.hpp>
#include <millrace/training/verdict/alternatives.hpp>

namespace millrace {

namespace detail {

class Forecaster;

enum class Purpose : std::uint8_t {
  train,
  profile,
  /// `inspect` and `preview`.
  look,
  /// `graph`: no weights, and no data if the app has a placeholder.
  sketch,
  evaluate,
  /// Also an `eval` that writes each sample. Their order takes one process.
  predict
};

}  // namespace detail

/// Everything behind a `Run`. Every command assembles it here, in the same order.
struct Run::State {
  /// Checks and loads everything, and writes nothing but a lock. `from` is the model of `eval` and
  /// `predict`.
  State(const App& app, TrainOptions given, detail::Purpose purpose, const std::string& from = "");
  /// For a pass of `saved` over some data sets, on the devices and under the limits of `run`.
  State(const State& run, const detail::SavedModel& saved, TrainOptions options);

  /// Where a run goes on from; the beginning, unless it resumes.
  RunState resumed() const;
  /// Of the weights that the run starts from; empty if there are none.
  ModelDescription saved_model() const;
  /// With the evaluations that follow each epoch, from the beginning.
  SamplerOptions sampling() const;
  /// Makes this the graph that trains.
  void plan_training(SamplerOptions sampling);
  /// The first graph of `train` is also forecast, and refused if it cannot fit in memory.
  Flow<Step> wire(Graph& graph);
  /// Runs a graph. To a failure for want of memory it adds the cure.
  void execute(Graph& graph) const;

  const App* app;
  detail::Purpose purpose;
  detail::ProcessGroup group;
  Devices devices;
  /// As they were given, and resolved.
  TrainOptions asked, options;
  RunOptions running;
  BadSamples bad_samples;

  // Only `train` has a folder. It has an empty path while it is yet to be named.
  RunFolder folder{""};
  std::shared_ptr<void> lock;
  detail::RunRecord record;

  detail::Start start;
  /// What became of the weights of --init.
  std::string import_report;
  /// Empty for `eval` and `predict`.
  detail::RunData data;

  // What `wire` builds its graph from.
  ModelDescription model;
  std::vector<DatasetPtr> datasets;
  std::optional<Sampler> sampler;
  Training training;
  Monitor monitor;
  RunAhead run_ahead;
  /// If set, the graph takes it for --cache.
  std::optional<ImageCache> cache;
  /// Those of the last graph.
  std::optional<Replicas> replicas;
  BatchShape batch_shape;
  /// For `advise`.
  detail::Alternatives alternatives;
  /// Whether the same command would find no step to train.
  bool has_ended = false;
  /// Set once the run is interrupted. Unlike the options' `is_interrupted`, any thread may ask it.
  std::shared_ptr<std::atomic<bool>> is_cut_short = std::make_shared<std::atomic<bool>>();

  /// For a profile that leaves out the evaluation that `train` would do.
  bool foresees_evaluation = false;
  /// Of the last graph; null for one that runs no model.
  std::shared_ptr<const detail::Forecaster> forecaster;
  /// Of `train`, once it is wired.
  Summary::Memory memory;

 private:
  void open_devices();
  void find_start(const std::string& from);
  void open_data();
};

}  // namespace millrace
