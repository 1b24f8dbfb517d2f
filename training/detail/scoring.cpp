#include <millrace/base/notice.hpp>
#include <millrace/training/detail/plugin_need.hpp>
#include <millrace/training/detail/scoring.hpp>
#include <millrace/training/detail/settings.hpp>
#include <millrace/training/detail/team.hpp>

namespace millrace::detail {

void ready_for_use(const App& app, const UseOptions& options, SavedModel& saved) {
  expect_plugin(saved, options.plugins, options.extensions);
  saved.state.optimizer.reset();
  app.amend(saved, options);
}

void announce_target(const About& about) {
  if (!about.model.contains("target")) return;
  notice("Target: " + about.model.at("target").get<std::string>());
}

void run_saved_model(const SavedModel& saved, const std::vector<DatasetPtr>& datasets,
                     bool predicts, const UseOptions& options, const Devices& devices,
                     const BadSamples& bad_samples, const std::function<void(const Step&)>& on_step,
                     RunOptions running) {
  const App& app = find_app(saved.about.app);
  SamplerOptions sampling{
      .batch_size = options.batch_size.value_or(app.inference_batch_size(devices)),
      .epochs = 0,
      .replicas = static_cast<int>(devices.size()),
      .remote = devices[0]->remote()};
  for (int i = 0; i < std::ssize(datasets); ++i) {
    sampling.evaluations.push_back({"the model", i, datasets[i]->size(), predicts});
  }
  Graph graph;
  app.wire(graph, {.model = saved.about.model,
                   .sampler = Sampler(0, sampling),
                   .datasets = datasets,
                   .devices = devices,
                   .training = {.real = real_type(options.precision),
                                .initial = ModelState{saved.state.weights}},
                   .options = {.plugins = options.plugins, .extensions = options.extensions},
                   .bad_samples = bad_samples})
      .sink("collect", on_step);
  running.threads = static_cast<int>(options.threads);
  run_graph(graph, Team(sampling.remote.ranks).share_of_host(running),
            "lower the batch size of evaluation");
  bad_samples.finish_counting();
}

std::vector<Scores> score_saved_model(const SavedModel& saved,
                                      const std::vector<DatasetPtr>& datasets,
                                      const UseOptions& options, const Devices& devices,
                                      const BadSamples& bad_samples, const RunOptions& running) {
  std::vector<Scores> scores;
  run_saved_model(
      saved, datasets, false, options, devices, bad_samples,
      [&](const Step& step) {
        if (step.scores) scores.push_back(*step.scores);
      },
      running);
  return scores;
}

Results results_of(const Scores& scores, const About& about, const std::string& split) {
  Results results{scores, split, {}, about.model.value("target", ""), about.warning()};
  for (const ImageClass& one : classes_of(about.model)) results.classes.push_back(one.name);
  // A plug-in's model may have more outputs than the data has classes.
  while (results.classes.size() < scores.per_class.size()) {
    results.classes.push_back(std::to_string(results.classes.size()));
  }
  return results;
}

}  // namespace millrace::detail
