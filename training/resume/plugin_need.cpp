#include <algorithm>
#include <cmath>
#include <numeric>

#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/training/detail/extensions.hpp>
#include <millrace/training/eval/scoring.hpp>
#include <millrace/training/resume/plugin_need.hpp>

namespace millrace::detail {
namespace {

bool are_close(const std::vector<float>& left, const std::vector<float>& right) {
  float largest = 0;
  for (const float value : left) largest = std::max(largest, std::abs(value));
  return std::ranges::equal(left, right,
                            [&](float a, float b) { return std::abs(a - b) <= 1e-4F * largest; });
}

}  // namespace

bool extensions_change_outputs(const Run::State& run) {
  std::vector<Extension> extensions = extensions_of(run.options);
  const auto may_change = [](const Extension& one) {
    return one.training || one.transforms || one.graph;
  };
  if (std::ranges::none_of(extensions, may_change)) return false;

  std::vector<std::int64_t> first(std::min<std::int64_t>(run.data.parts.kept->size(), 2));
  std::iota(first.begin(), first.end(), 0);
  SavedModel model{.about = {.app = run.options.app, .model = json_of(run.model)}};
  const auto outputs_with = [&](std::vector<Extension> with) {
    std::vector<float> outputs;
    TrainOptions options = inference_options(run.options);
    options.batch_size = std::ssize(first);
    options.plugins.clear();
    options.extensions = std::move(with);
    run_saved_model(run, model, {subset(run.data.parts.kept, first)}, true, options,
                    [&](const Step& step) {
                      outputs.insert(outputs.end(), step.outputs.begin(), step.outputs.end());
                    });
    return outputs;
  };
  // Both passes take the first weights of the extended model.
  extensions.push_back({.training = [&](Training& training, const BatchShape&, std::int64_t) {
    model.state.weights = training.model.parameters.initial_weights(0);
    training.initial = model.state;
  }});
  const std::vector<float> extended = outputs_with(std::move(extensions));
  Json differs;
  const auto expect_fit = [&](Training& training, const BatchShape&, std::int64_t) {
    training.model.parameters.check_fit(model.state.weights);
  };
  try {
    differs = !are_close(extended, outputs_with({{.training = expect_fit}}));
  } catch (const InputError&) {
    differs = true;  // the app's own model has other tensors
  }
  run.group.share(differs);
  return differs.get<bool>();
}

void expect_plugin(const SavedModel& saved, const TrainOptions& options) {
  if (has_extensions(options)) return;
  if (saved.about.needs_plugin) {
    throw InputError(saved.file.string() +
                     " was trained with a plug-in that changes the model or its input; pass that "
                     "with --plugin, or --plugin none to use the weights without it");
  }
  if (word_of(saved_config(saved), "plugin").starts_with('/')) {
    notice(
        "This model was trained with a plug-in; if that changed the model or the data, pass "
        "--plugin.");
  }
}

}  // namespace millrace::detail
