#pragma once

#include <millrace/pipeline/graph.hpp>
#include <millrace/training/app.hpp>
#include <millrace/training/summary.hpp>

namespace millrace {

/// The `train` command: trains, saves and evaluates, with progress on standard error. Anything
/// wrong with the options, the data or the devices throws `InputError` before a file is written. A
/// later failure is thrown after summary.json has recorded it. Under a launcher all ranks call it,
/// and train one model; see `launched_ranks`.
Summary train(const App& app, const TrainOptions& options);

/// The graph that `train` would run, to look at. It is not for running.
Graph sketch_graph(const App& app, const TrainOptions& options);

}  // namespace millrace
