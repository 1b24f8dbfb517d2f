#include <algorithm>
#include <numeric>
#include <span>

#include <millrace/apps/detail/extensions.hpp>
#include <millrace/apps/detail/mistakes.hpp>
#include <millrace/apps/detail/option_checks.hpp>
#include <millrace/apps/detail/plugin_need.hpp>
#include <millrace/apps/detail/probabilities.hpp>
#include <millrace/apps/detail/scored_set.hpp>
#include <millrace/apps/detail/scoring.hpp>
#include <millrace/apps/detail/settings.hpp>
#include <millrace/apps/detail/team.hpp>
#include <millrace/apps/inference.hpp>
#include <millrace/datasets/io/text.hpp>
#include <millrace/devices/error.hpp>
#include <millrace/stages/run_folder.hpp>

namespace millrace {
namespace {

void classify(std::span<const float> logits, const std::vector<ImageClass>& classes,
              Prediction& prediction) {
  prediction.probabilities = detail::softmax(logits);
  std::vector<int> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](int index) { return logits[index]; });
  order.resize(std::min<std::size_t>(order.size(), 5));
  for (const int index : order) {
    const auto& [name, description] = classes.at(index);
    prediction.top.push_back({index, name, description, prediction.probabilities[index]});
  }
  prediction.index = order[0];
  prediction.label = prediction.top[0].label;
}

/// Many files' samples as one set, so that they share batches.
class Joined final : public Dataset {
 public:
  void add(DatasetPtr part) {
    ends_.push_back(size() + part->size());
    parts_.push_back(std::move(part));
  }

  std::int64_t size() const override { return ends_.empty() ? 0 : ends_.back(); }

  Record get(std::int64_t index) const override {
    const auto which = std::ranges::upper_bound(ends_, index) - ends_.begin();
    return parts_.at(which)->get(index - (which == 0 ? 0 : ends_[which - 1]));
  }

 private:
  std::vector<DatasetPtr> parts_;
  std::vector<std::int64_t> ends_;
};

std::string file_name_of(const Dataset& files, std::int64_t index) {
  try {
    return files.get(index).name;
  } catch (const InputError&) {
    return "";  // the run will skip it, or fail with the cause
  }
}

/// Takes the options of `eval` and `predict` into the model's description.
void ready_for_use(const detail::App& app, const UseOptions& options, detail::SavedModel& saved) {
  detail::expect_plugin(saved, options.plugins, options.extensions);
  saved.state.optimizer.reset();
  app.amend(saved, options);
}

void name_target(const detail::About& about) {
  if (!about.model.contains("target")) return;
  notice(detail::printable("Target: " + about.model.at("target").get<std::string>()));
}

/// A second pass, for the files that have a line or a picture for each sample.
void write_samples(const detail::SavedModel& saved, const DatasetPtr& samples,
                   const Results& results, const UseOptions& options, const Devices& devices,
                   const BadSamples& bad) {
  const std::size_t classes = results.per_class.size();
  detail::Mistakes mistakes;
  const auto pass = [&](std::ostream* table) {
    std::int64_t index = 0;
    detail::run_saved_model(saved, {samples}, true, options, devices, bad, [&](const Step& step) {
      for (std::size_t at = 0; at < step.outputs.size(); at += classes, ++index) {
        if (bad.has_skipped(0, index)) continue;
        const auto probabilities = detail::softmax(std::span(step.outputs).subspan(at, classes));
        mistakes.add(index, samples->label(index), probabilities);
        if (table)
          detail::write_probabilities_row(*table, index, samples->get(index), probabilities);
      }
    });
  };
  if (options.probabilities.empty()) {
    pass(nullptr);
  } else {
    write_file(options.probabilities, [&](std::ostream& table) {
      detail::write_probabilities_header(table, results.classes);
      pass(&table);
    });
  }
  if (!options.mistakes.empty())
    write_text_file(options.mistakes, mistakes.page(results, *samples));
}

}  // namespace

Results evaluate(const UseOptions& given) {
  UseOptions options = given;
  const detail::App& app = detail::find_app(options.app);
  detail::check_options(options);
  if (!options.probabilities.empty()) detail::check_probabilities_file(options.probabilities);
  if (!options.mistakes.empty()) detail::check_mistakes_file(options.mistakes);
  // The files' samples have one order, so one process writes them.
  const bool writes = !options.probabilities.empty() || !options.mistakes.empty();
  const detail::Team team = writes ? detail::Team() : detail::Team::launched();
  const Devices devices = detail::open_devices_for(options, team.ranks());
  std::optional<detail::SavedModel> shared;
  detail::Json as_saved;
  if (team.leads()) {
    shared = detail::load_saved_model(options.from, options.app);
    as_saved = shared->about.model;
    ready_for_use(app, options, *shared);
  }
  team.share(shared);
  team.share(as_saved);
  const detail::SavedModel& saved = shared.value();
  detail::About about = saved.about;
  about.model = as_saved;
  if (options.data.empty() && about.skips_bad_samples) options.source.on_bad_sample = "skip";

  detail::ScoredSet set;
  team.load_in_turns(
      [&] { set = detail::load_scored_set(app, options, about, saved.about.model); });
  team.expect_same({{"the number of samples", std::to_string(set.samples->size())},
                    {"--split", options.split},
                    {"--batch-size", std::to_string(options.batch_size.value_or(0))},
                    {"--precision", options.precision}},
                   "give all ranks the same data and options");
  name_target(about);
  const BadSamples bad = detail::bad_samples_for(options.source, set.samples->size());
  bad.count_over(team.ranks());
  const Results results = detail::results_of(
      detail::score_saved_model(saved, {set.samples}, options, devices, bad).at(0), saved.about,
      set.split);
  if (writes) write_samples(saved, set.samples, results, options, devices, bad);
  return results;
}

std::vector<Prediction> predict(const UseOptions& options, const std::vector<std::string>& files) {
  const detail::App& app = detail::find_app(options.app);
  detail::check_options(options);
  if (files.empty()) throw InputError("predict needs at least one file");
  const Devices devices = detail::open_devices_for(options);
  detail::SavedModel saved = detail::load_saved_model(options.from, options.app);
  ready_for_use(app, options, saved);
  name_target(saved.about);
  const std::string warning = saved.about.warning();
  if (!warning.empty()) notice(warning);

  const auto inputs = std::make_shared<Joined>();
  std::vector<Prediction> predictions;
  for (const std::string& file : files) {
    const DatasetPtr part = app.load_inputs(options, saved.about.model, file);
    inputs->add(part);
    const bool is_folder = std::filesystem::is_directory(file);
    for (std::int64_t item = 0; item < part->size(); ++item) {
      predictions.push_back(is_folder ? Prediction{file_name_of(*part, item)}
                                      : Prediction{file, item});
    }
  }
  const BadSamples bad = detail::bad_samples_for(options.source, inputs->size());
  std::vector<float> outputs;
  detail::run_saved_model(saved, {inputs}, true, options, devices, bad, [&](const Step& step) {
    outputs.insert(outputs.end(), step.outputs.begin(), step.outputs.end());
  });

  const std::vector<ImageClass> classes = detail::classes_of(saved.about.model);
  const double shift = app.output_shift(saved.about.model);
  const std::size_t width = outputs.size() / predictions.size();
  for (std::size_t i = 0; i < predictions.size(); ++i) {
    if (app.has_classes()) {
      classify(std::span(outputs).subspan(i * width, width), classes, predictions[i]);
    } else {
      predictions[i].value = outputs[i] + shift;
      predictions[i].target = saved.about.model.at("target");
    }
    predictions[i].warning = warning;
  }
  std::int64_t index = 0;
  std::vector<Prediction> kept;
  for (Prediction& prediction : predictions) {
    if (!bad.has_skipped(0, index++)) kept.push_back(std::move(prediction));
  }
  return kept;
}

}  // namespace millrace
