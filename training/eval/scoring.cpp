#include <millrace/base/notice.hpp>
#include <millrace/training/eval/scoring.hpp>
#include <millrace/training/options/settings.hpp>
#include <millrace/training/weights/weight_format.hpp>

namespace millrace::detail {

void ready_for_use(Run::State& run) {
  SavedModel& saved = run.start.saved.value();
  saved.about.restore_options(*run.app, run.options);
  weight_format(*run.app).amend(saved, run.options);
  if (!run.options.batch_size) run.options.batch_size = eval_batch_size(*run.app, run.devices, 0);
}

void announce_target(const About& about) {
  if (const std::string target = target_of(about.model); !target.empty())
    notice("Target: " + target);
}

TrainOptions inference_options(const TrainOptions& options) {
  return {.app = options.app,
          .recipe = options.recipe,
          .batch_size = options.eval_batch_size,
          .plugins = options.plugins,
          .extensions = options.extensions,
          .owned = options.owned};
}

void run_saved_model(const Run::State& run, const SavedModel& saved,
                     const std::vector<DatasetPtr>& datasets, bool predicts,
                     const TrainOptions& options, const std::function<void(const Step&)>& on_step) {
  SamplerOptions sampling{.batch_size = options.batch_size.value(),
                          .epochs = 0,
                          .replicas = static_cast<int>(run.devices.size()),
                          .remote = run.devices[0]->remote(),
                          .datasets = datasets};
  for (int i = 0; i < std::ssize(datasets); ++i) {
    sampling.evaluations.push_back({"the model", i, datasets[i]->size(), predicts});
  }
  Run::State pass(run, saved, options);
  pass.datasets = datasets;
  pass.sampler.emplace(0, sampling);
  Graph graph;
  pass.wire(graph).sink("collect", on_step);
  pass.execute(graph);
  run.bad_samples.finish_counting();
}

std::vector<Scores> score_saved_model(const Run::State& run, const SavedModel& saved,
                                      const std::vector<DatasetPtr>& datasets,
                                      const TrainOptions& options) {
  std::vector<Scores> scores;
  run_saved_model(run, saved, datasets, false, options, [&](const Step& step) {
    if (step.scores) scores.push_back(*step.scores);
  });
  return scores;
}

Results results_of(const Scores& scores, const About& about, const std::string& split) {
  Results results{scores, split, {}, target_of(about.model), about.warning()};
  for (const ImageClass& one : classes_of(about.model)) results.classes.push_back(one.name);
  // A plug-in's model may have more outputs than the data has classes.
  while (results.classes.size() < scores.per_class.size()) {
    results.classes.push_back(std::to_string(results.classes.size()));
  }
  return results;
}

}  // namespace millrace::detail
