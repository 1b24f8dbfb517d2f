#pragma once

#include <functional>
#include <vector>

#include <millrace/training/detail/saved_model.hpp>
#include <millrace/training/results.hpp>

namespace millrace::detail {

/// Takes the options of `eval` and `predict` into the model's description.
void ready_for_use(const App& app, const UseOptions& options, SavedModel& saved);

/// Names a table's target column.
void announce_target(const About& about);

/// Runs the model over each set in turn, and gives every finished batch to `on_step`. The threads
/// are those of `options`, whatever `running` says.
void run_saved_model(const SavedModel& saved, const std::vector<DatasetPtr>& datasets,
                     bool predicts, const UseOptions& options, const Devices& devices,
                     const BadSamples& bad_samples, const std::function<void(const Step&)>& on_step,
                     RunOptions running = {});

std::vector<Scores> score_saved_model(const SavedModel& saved,
                                      const std::vector<DatasetPtr>& datasets,
                                      const UseOptions& options, const Devices& devices,
                                      const BadSamples& bad_samples,
                                      const RunOptions& running = {});

Results results_of(const Scores& scores, const About& about, const std::string& split);

}  // namespace millrace::detail
