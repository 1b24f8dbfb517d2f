#pragma once

#include <exception>

#include <millrace/stages/checkpoint.hpp>
#include <millrace/stages/metrics.hpp>
#include <millrace/stages/run_folder.hpp>
#include <millrace/training/detail/app.hpp>

namespace millrace::detail {

/// The app's stages, then the two sinks. Ranks other than 0 only follow the steps.
Graph training_graph(const App& app, Job job, const RunFolder& folder, MetricsOptions metrics,
                     CheckpointOptions checkpoints);

/// Whether `save_last_step` may follow this failure of that graph.
bool leaves_a_step_to_save(const std::exception_ptr& failure, const TrainOptions& options);

}  // namespace millrace::detail
