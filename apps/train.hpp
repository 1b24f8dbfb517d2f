#pragma once

#include <millrace/pipeline/graph.hpp>
#include <millrace/training/options.hpp>
#include <millrace/training/summary.hpp>

namespace millrace {

/// `millrace train`: trains, saves and evaluates, with progress on standard error. Anything wrong
/// with the options, the data or the devices throws `InputError` before a file is written. A later
/// failure is thrown after summary.json has recorded it. Under a launcher all ranks call it, and
/// train one model; see `launched_ranks`.
Summary train(const TrainOptions& options);

/// The graph that `train` would run, to look at. It reads no data, and is not for running.
Graph sketch_graph(const TrainOptions& options);

}  // namespace millrace
