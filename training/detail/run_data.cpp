#include <algorithm>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/datasets/io/records.hpp>
#include <millrace/training/detail/extensions.hpp>
#include <millrace/training/detail/run_data.hpp>
#include <millrace/training/detail/settings.hpp>

namespace millrace::detail {
namespace {

/// Accuracy and the loss then favour a model that ignores the small classes.
bool are_unequal(std::vector<std::int64_t> counts) {
  std::erase(counts, 0);
  return !counts.empty() && std::ranges::max(counts) > 2 * std::ranges::min(counts);
}

UseOptions reading_of(const TrainOptions& options) {
  return {.app = options.app,
          .decimal = options.decimal,
          .source = options.source,
          .table = options.table,
          .text = options.language.text,
          .plugins = options.plugins,
          .extensions = options.extensions};
}

}  // namespace

RunData::RunData(const Team& team, TrainOptions given, const Devices& devices, const Json& saved) {
  const App& app = find_app(given.app);
  if (!given.val_data.empty()) given.val_split = 0;
  data = team.load_data(app, resolved(given, devices, saved), saved);
  app.fit_to_data(given, data);
  if (given.reading != ReadingRules::version_1 && are_unequal(data.class_counts) &&
      given.monitor.starts_with("val_") && is_left_to_recipe(given, "monitor") &&
      (given.val_split > 0 || !given.val_data.empty() || data.val ||
       (data.test && app.is_for_photos()))) {
    given.monitor = "val_youden";
  }
  options = resolved(std::move(given), devices, saved);

  parts = split_for_validation(app, data.train, options.val_split, options.seed, options.reading);
  const auto gives_samples = [](const Extension& one) { return one.dataset != nullptr; };
  if (std::ranges::none_of(extensions_of(options.plugins, options.extensions), gives_samples)) {
    trained.emplace(*parts.kept);
  }
  if (options.no_eval) {
    parts.held_out = nullptr;
  } else {
    choose_held_out_sets(app, team);
  }
  if (!trained) return;
  val_check = spot_check(parts.held_out);
  if (!tests_on_validation()) test_check = spot_check(test);
}

void RunData::choose_held_out_sets(const App& app, const Team& team) {
  if (!options.val_data.empty()) {
    team.load_in_turns([&] {
      const Data own = load_val_data(app, reading_of(options), data.model, options.val_data);
      parts.held_out = own.val;
      data.val_tokens = own.val_tokens;
      for (LeftOut one : own.left_out) {
        one.what += " of --val-data";
        data.left_out.push_back(std::move(one));
      }
    });
    refuse_trained(trained.value_or(TrainedSamples()), *parts.held_out,
                   "--val-data " + options.val_data, "name data that the run does not train on");
  }
  test = data.test;
  if (!parts.held_out) {
    parts.held_out = data.val || !app.is_for_photos() ? data.val : data.test;
  } else if (data.val && (!test || options.reading == ReadingRules::version_1)) {
    test = data.val;
  }
  if (!trained || !test || test == parts.held_out || options.reading == ReadingRules::version_1)
    return;
  if (!options.val_data.empty() && spot_check(test) == spot_check(parts.held_out)) {
    test = parts.held_out;
  } else if (is_mostly_trained(*trained, *test)) {
    data.left_out.push_back(
        {"the test set", test->size(), "its samples are copies of training samples"});
    test = nullptr;
  }
}

SamplerOptions RunData::sampling(const Devices& devices) const {
  SamplerOptions sampling = sampling_for(options, devices);
  if (options.balance == "sampling") sampling.balanced_classes = class_members(*parts.kept);
  return sampling;
}

DataDescription RunData::description() const {
  DataDescription description{.source = data.source,
                              .train = parts.kept->size(),
                              .val = parts.held_out ? parts.held_out->size() : 0,
                              .test = test && !tests_on_validation() ? test->size() : 0,
                              .train_tokens = data.train_tokens,
                              .val_tokens = data.val_tokens,
                              .class_counts = data.class_counts,
                              .target = data.model.value("target", ""),
                              .features = data.model.value("features", std::vector<std::string>{}),
                              .left_out = data.left_out};
  if (parts.held_out == data.test) {
    description.val_origin = "the test set";
  } else if (options.val_split > 0 && parts.held_out != data.val) {
    description.val_origin = "held out";
  }
  for (const ImageClass& one : classes_of(data.model)) description.classes.push_back(one.name);
  return description;
}

std::string RunData::size_in_words() const {
  return data.train_tokens > 0 ? fmt::format("{} tokens", data.train_tokens)
                               : fmt::format("{} samples", data.train->size());
}

std::string RunData::val_fingerprint() const {
  if (!parts.held_out || !trained) return "";
  return fmt::format("{} {} {}",
                     fingerprint_of_samples(*parts.held_out, find_app(options.app).has_classes()),
                     data.model.value("eval_resize", 0), data.model.value("eval_size", 0));
}

About RunData::about(const About* before) const {
  About about{options.app,  options.recipe,    data.source, data.fingerprint,
              options.seed, options.val_split, data.model};
  about.keep_reading(options);
  about.trained = trained.value_or(TrainedSamples());
  const bool keeps_checks = options.no_eval && before != nullptr;
  about.val_check = keeps_checks ? before->val_check : val_check;
  about.test_check = keeps_checks ? before->test_check : test_check;
  about.val_fingerprint = keeps_checks ? before->val_fingerprint : val_fingerprint();
  about.size = size_in_words();
  about.manifest = data.listing.manifest;
  if (data.listing.files && about.manifest.empty())
    about.manifest = manifest_of(*data.listing.files);
  return about;
}

DatasetSplit split_for_validation(const App& app, const DatasetPtr& samples, double val_split,
                                  std::uint64_t seed, ReadingRules rules) {
  if (val_split == 0 || app.is_for_text()) return {samples, nullptr};
  const std::int64_t count = validation_count(samples->size(), val_split);
  if (!app.is_for_photos() || rules == ReadingRules::version_1)
    return hold_out(samples, count, seed);
  DatasetSplit parts = hold_out_by_class(samples, count, seed);
  if (parts.held_out->size() == count) return parts;
  throw InputError(fmt::format(
      "--val-split {} would leave a class with no image to train on; hold out at most {}",
      val_split, parts.held_out->size()));
}

Data load_val_data(const App& app, UseOptions options, const Json& model, const std::string& path) {
  options.data = path;
  options.source.labels = options.source.val_labels;
  options.source.manifest.clear();
  Data data;
  try {
    data = app.load_part(options, model, "", app.is_for_text() ? Part::all : Part::val);
  } catch (const InputError& error) {
    const std::string cause = error.what();
    if (cause.find("--labels") == std::string::npos) throw;
    throw InputError(cause + " (for --val-data, the option is --val-labels)");
  }
  DatasetPtr samples = data.val ? data.val : data.test ? data.test : data.train;
  if (!samples) samples = app.load_part(options, model, "", Part::all).train;
  return {.val = extended(extensions_of(options.plugins, options.extensions), samples, Split::test),
          .left_out = data.left_out,
          .val_tokens = data.train_tokens};
}

}  // namespace millrace::detail
