#include <millrace/pipeline/errors.hpp>
#include <millrace/training/detail/extensions.hpp>
#include <millrace/training/detail/training_graph.hpp>

namespace millrace::detail {

void add_writers(Graph& graph, const Flow<Step>& steps, const TrainOptions& options,
                 const RunFolder& folder, MetricsOptions metrics, CheckpointOptions checkpoints) {
  steps.sink("metrics", Metrics(folder.path(), std::move(metrics)));
  steps.sink("checkpoint", Checkpoint(folder.path(), std::move(checkpoints)));
  call_extensions(options, &Extension::sinks, graph, options);
}

Graph training_graph(Run::State& run, MetricsOptions metrics, CheckpointOptions checkpoints) {
  Graph graph;
  const Flow<Step> steps = run.wire(graph);
  if (run.group.leads()) {
    add_writers(graph, steps, run.options, run.folder, std::move(metrics), std::move(checkpoints));
    return graph;
  }
  const auto follow = [on_step = metrics.on_step](const Step& step, const Async<>& done) {
    on_step(step);
    done.finish();
  };
  steps.sink("follow", follow, StageOptions{.capacity = Metrics::options().capacity});
  return graph;
}

bool leaves_a_step_to_save(const std::exception_ptr& failure, const TrainOptions& options) {
  // An extension's own stages may have states, which only a marker can collect.
  for (const Extension& one : extensions_of(options)) {
    if (one.graph || one.sinks) return false;
  }
  try {
    std::rethrow_exception(failure);
  } catch (const StageError& error) {
    return error.stage() == "read" || error.stage() == "decode" || error.stage() == "batch";
  } catch (...) {
    return false;
  }
}

}  // namespace millrace::detail
