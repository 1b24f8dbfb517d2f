#pragma once

#include <functional>
#include <string>
#include <vector>

#include <millrace/training/detail/assembly.hpp>
#include <millrace/training/summary.hpp>

namespace millrace::detail {

/// The end of an error.
inline constexpr const char* causes_of_nan =
    "; look for NaN in the input, an id outside an embedding or a gather, or an overflow of fp16";

/// For `eval` and `predict`: takes their options into the description of the run's saved model, and
/// its own options into theirs.
void ready_for_use(Run::State& run);

/// Names a table's target column.
void announce_target(const About& about);

/// For a pass within a run that trains: in fp32, with its extensions and its own options.
TrainOptions inference_options(const TrainOptions& options);

/// Runs the model over each set in turn, and gives every finished batch to `on_step`.
void run_saved_model(const Run::State& run, const SavedModel& saved,
                     const std::vector<DatasetPtr>& datasets, bool predicts,
                     const TrainOptions& options, const std::function<void(const Step&)>& on_step);

std::vector<Scores> score_saved_model(const Run::State& run, const SavedModel& saved,
                                      const std::vector<DatasetPtr>& datasets,
                                      const TrainOptions& options);

Results results_of(const Scores& scores, const About& about, const std::string& split);

}  // namespace millrace::detail
