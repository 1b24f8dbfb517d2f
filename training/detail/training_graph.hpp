#pragma once

#include <exception>

#include <millrace/stages/checkpoint.hpp>
#include <millrace/stages/metrics.hpp>
#include <millrace/stages/run_folder.hpp>
#include <millrace/training/detail/assembly.hpp>

namespace millrace::detail {

/// Adds the sinks that write the run folder, and what extensions do to them.
void add_writers(Graph& graph, const Flow<Step>& steps, const TrainOptions& options,
                 const RunFolder& folder, MetricsOptions metrics, CheckpointOptions checkpoints);

/// The app's stages, then those sinks. Ranks other than 0 only follow the steps.
Graph training_graph(Run::State& run, MetricsOptions metrics, CheckpointOptions checkpoints);

/// Whether `save_last_step` may follow this failure of that graph.
bool leaves_a_step_to_save(const std::exception_ptr& failure, const TrainOptions& options);

}  // namespace millrace::detail
