#include <algorithm>
#include <numeric>
#include <span>

#include <millrace/apps/detail/extensions.hpp>
#include <millrace/apps/detail/option_checks.hpp>
#include <millrace/apps/detail/probabilities.hpp>
#include <millrace/apps/detail/scoring.hpp>
#include <millrace/apps/detail/settings.hpp>
#include <millrace/apps/detail/team.hpp>
#include <millrace/apps/inference.hpp>
#include <millrace/devices/error.hpp>

namespace millrace {
namespace {

DatasetPtr load_split(const detail::App& app, const UseOptions& options,
                      const detail::About& about) {
  const auto extensions = detail::extensions_of(options.plugins, options.extensions);
  const auto load = [&](Split part) {
    using detail::Part;
    const Part held = options.split == "test" ? Part::test : Part::val;
    const auto data =
        app.load_part(options, about.model, about.data, part == Split::test ? held : Part::train);
    DatasetPtr set = data.train;
    if (part == Split::test)
      set = data.test && (held == Part::test || !data.val) ? data.test : data.val;
    return detail::extended(extensions, set, part);
  };
  const std::string& split = options.split;
  if (!split.empty() && split != "test" && split != "val" && split != "train" && split != "all") {
    throw InputError("--split must be one of test|val|train|all, not '" + split + "'");
  }
  if (app.is_for_text() &&
      (split == "all" || (!options.data.empty() && split != "val" && split != "train"))) {
    return app.load_part(options, about.model, about.data, detail::Part::all).train;
  }
  if (app.is_for_text())
    return load(split == "train" || about.val_split == 0 ? Split::train : Split::test);
  // Without --val-split, the image apps validate on the part that came with the data.
  const bool is_given_part = split == "val" && app.is_for_photos() && about.val_split == 0;
  if (split.empty() || split == "test" || is_given_part) {
    if (DatasetPtr test = load(Split::test)) return test;
    // Without a test set of its own, the file that the user names is the test set.
    if (split == "test" && options.data.empty()) {
      throw InputError("this " + about.app + " model's data has no test set; name one with --data");
    }
  }
  DatasetPtr all = load(Split::train);
  const bool wants_usual = split.empty() && options.data.empty();
  const bool wants_val = split == "val" || (wants_usual && about.val_split > 0);
  if (wants_usual && !wants_val)
    notice("Nothing was held out, so these are scores on the training data.");
  if (split != "train" && !wants_val) return all;
  const DatasetSplit parts = detail::split_for_validation(all, about.val_split, about.seed);
  if (wants_val && !parts.held_out) {
    throw InputError("this model was trained with no validation set; see --val-split");
  }
  return wants_val ? parts.held_out : parts.kept;
}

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

detail::SavedModel load_for_use(const detail::App& app, const UseOptions& options) {
  if (!app.is_for_text()) detail::refuse_text_options(options);
  detail::SavedModel saved = detail::load_saved_model(options.from, options.app);
  app.amend(saved, options);
  return saved;
}

detail::SavedModel load_for_all(const detail::App& app, const UseOptions& options,
                                const detail::Team& team) {
  std::optional<detail::SavedModel> saved;
  if (team.leads()) {
    saved = load_for_use(app, options);
    saved->state.optimizer.reset();
  }
  team.share(saved);
  return std::move(saved.value());
}

}  // namespace

Scores evaluate(const UseOptions& given) {
  UseOptions options = given;
  const detail::App& app = detail::find_app(options.app);
  detail::check_options(options);
  if (!options.probabilities.empty()) {
    detail::refuse_option(!app.has_classes(), "--probabilities", {.app = options.app});
    detail::check_probabilities_file(options.probabilities);
  }
  // The file's rows have one order, so one process writes them.
  const detail::Team team =
      options.probabilities.empty() ? detail::Team::launched() : detail::Team();
  const Devices devices = detail::open_devices_for(options, team.ranks());
  const detail::SavedModel saved = load_for_all(app, options, team);
  std::error_code missing;
  if (options.data.empty() ||
      std::filesystem::equivalent(options.data, saved.about.data, missing)) {
    saved.about.read_as_the_run_did(options);
  }
  DatasetPtr samples;
  team.load_in_turns([&] { samples = load_split(app, options, saved.about); });
  team.expect_same({{"the number of samples", std::to_string(samples->size())},
                    {"--split", options.split},
                    {"--batch-size", std::to_string(options.batch_size.value_or(0))},
                    {"--precision", options.precision}},
                   "give all ranks the same data and options");
  const BadSamples bad = detail::bad_samples_for(options.source, samples->size());
  bad.count_over(team.ranks());
  if (!options.probabilities.empty())
    detail::write_probabilities(saved, samples, options, devices, bad);
  return detail::score_saved_model(saved, {samples}, options, devices, bad).at(0);
}

std::vector<Prediction> predict(const UseOptions& options, const std::vector<std::string>& files) {
  const detail::App& app = detail::find_app(options.app);
  detail::check_options(options);
  if (files.empty()) throw InputError("predict needs at least one file");
  const Devices devices = detail::open_devices_for(options);
  const detail::SavedModel saved = load_for_use(app, options);

  const auto inputs = std::make_shared<Joined>();
  std::vector<Prediction> predictions;
  for (const std::string& file : files) {
    const DatasetPtr part = app.load_inputs(options, saved.about.model, file);
    inputs->add(part);
    const bool is_folder = app.is_for_photos() && std::filesystem::is_directory(file);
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
  const std::size_t width = outputs.size() / predictions.size();
  for (std::size_t i = 0; i < predictions.size(); ++i) {
    if (app.has_classes()) {
      classify(std::span(outputs).subspan(i * width, width), classes, predictions[i]);
    } else {
      predictions[i].value = outputs[i];
    }
  }
  std::int64_t index = 0;
  std::vector<Prediction> kept;
  for (Prediction& prediction : predictions) {
    if (!bad.has_skipped(0, index++)) kept.push_back(std::move(prediction));
  }
  return kept;
}

}  // namespace millrace
