#pragma once

#include <map>
#include <string>

#include <millrace/models/training.hpp>
#include <millrace/stages/run_state.hpp>
#include <millrace/stages/step.hpp>

namespace millrace::detail {

/// Turns a run's steps and evaluations, in order, into each epoch's figures and verdict.
class MetricTracker {
 public:
  /// Goes on from the state in `training.initial`, if there is one.
  MetricTracker(const Training& training, bool has_classes, Monitor monitor);

  /// Throws if training has diverged.
  UpdateFigures add_update(const Ticket& ticket, const ops::UpdateState& update,
                           double learning_rate);
  void add_scores(const std::string& name, const Scores& scores);
  /// Fills in a marker's `epoch` and `is_best`, and ends the run if patience has run out.
  void add_marker(Step& marker);

  /// As of the latest step or marker.
  const RunState& state() const { return state_; }

 private:
  void judge(Step& marker);
  bool is_better(double one, double other) const { return wants_less_ ? one < other : one > other; }

  const Training* training_;
  bool has_classes_;
  Monitor monitor_;
  bool wants_less_;
  RunState state_;
  /// Of the latest evaluation that gives the monitored metric.
  std::int64_t monitored_samples_ = 0;
  std::map<std::string, double> epoch_;
};

}  // namespace millrace::detail
