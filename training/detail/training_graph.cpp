#include <millrace/pipeline/errors.hpp>
#include <millrace/training/detail/extensions.hpp>
#include <millrace/training/detail/team.hpp>
#include <millrace/training/detail/training_graph.hpp>

namespace millrace::detail {

Graph training_graph(const App& app, Job job, const RunFolder& folder, MetricsOptions metrics,
                     CheckpointOptions checkpoints) {
  const TrainOptions options = job.options;
  const bool leads = Team(job.devices[0]->remote().ranks).leads();
  Graph graph;
  const Flow<Step> steps = app.wire(graph, std::move(job));
  if (!leads) {
    const auto follow = [on_step = metrics.on_step](const Step& step, const Async<>& done) {
      on_step(step);
      done.finish();
    };
    steps.sink("follow", follow, Metrics::options());
    return graph;
  }
  steps.sink("metrics", Metrics(folder.path(), std::move(metrics)));
  steps.sink("checkpoint", Checkpoint(folder.path(), std::move(checkpoints)));
  call_extensions(options, &Extension::sinks, graph, options);
  return graph;
}

bool leaves_a_step_to_save(const std::exception_ptr& failure, const TrainOptions& options) {
  // An extension's own stages may have states, which only a marker can collect.
  for (const Extension& one : extensions_of(options.plugins, options.extensions)) {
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
