#include <algorithm>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/datasets/blocks.hpp>
#include <millrace/datasets/folders/manifest.hpp>
#include <millrace/datasets/io/records.hpp>
#include <millrace/training/detail/app_data.hpp>
#include <millrace/training/detail/assembly.hpp>
#include <millrace/training/options/settings.hpp>

namespace millrace::detail {
namespace {

/// Accuracy and the loss then favour a model that ignores the small classes.
bool are_unequal(std::vector<std::int64_t> counts) {
  std::erase(counts, 0);
  return !counts.empty() && std::ranges::max(counts) > 2 * std::ranges::min(counts);
}

}  // namespace

RunData::RunData(Run::State& run, const ModelDescription& saved) {
  const App& app = *run.app;
  TrainOptions& options = run.options;
  if (!options.val_data.empty()) options.val_split = 0;
  const TrainOptions for_opening = resolved(app, options, run.devices, saved);
  run.group.expect_same(app, for_opening);
  run.group.load_in_turns([&] { static_cast<Data&>(*this) = open_data(app, for_opening, saved); });
  run.group.expect_same(*this);

  if (options.balance != "none" && !has_record_labels) {
    throw InputError("--balance needs one class for each sample, which this data does not have");
  }
  if (app.fit_to_data) app.fit_to_data(options, *this);
  if (options.reading != ReadingRules::version_1 && are_unequal(class_counts) &&
      options.monitor.starts_with("val_") && !options.given.contains("monitor") &&
      (options.val_split > 0 || !options.val_data.empty() || val ||
       (test && app.data.validates_on_test))) {
    options.monitor = "val_youden";
  }
  options = resolved(app, options, run.devices, saved);
  parts = split_for_validation(app, train, options.val_split, options.seed, options.reading);
  const auto gives_samples = [](const Extension& one) { return one.dataset != nullptr; };
  if (std::ranges::none_of(extensions_of(options), gives_samples)) trained.emplace(*parts.kept);
  if (options.no_eval) {
    parts.held_out = nullptr;
    return;
  }
  choose_held_out_sets(run);
  if (unseen == parts.held_out && options.monitor != "none") unseen = nullptr;
}

void RunData::choose_held_out_sets(const Run::State& run) {
  const TrainOptions& options = run.options;
  const bool has_val_data = !options.val_data.empty();
  if (has_val_data) {
    TrainOptions reading = options;
    reading.reading = ReadingRules::version_2;  // no earlier rules knew --val-data
    run.group.load_in_turns([&] {
      const Data own = open_val_data(*run.app, reading, json_of(model), options.val_data);
      parts.held_out = own.val;
      val_tokens = own.val_tokens;
      for (LeftOut one : own.left_out) {
        one.what += " of --val-data";
        left_out.push_back(std::move(one));
      }
    });
    const std::string name = "--val-data " + options.val_data;
    const std::string cure = "name data that the run does not train on";
    refuse_shared(*parts.kept, *parts.held_out, name, cure);
    refuse_trained(trained.value_or(TrainedSamples()), *parts.held_out, name, cure);
  }
  unseen = test;
  if (!parts.held_out) {
    parts.held_out = val || !run.app->data.validates_on_test ? val : test;
  } else if (val && (!test || options.reading == ReadingRules::version_1)) {
    unseen = val;
  }
  if (!trained || !unseen || unseen == parts.held_out || options.reading == ReadingRules::version_1)
    return;
  if (has_val_data && spot_check(unseen) == spot_check(parts.held_out)) {
    unseen = parts.held_out;
  } else if (is_mostly_trained(*trained, *unseen)) {
    left_out.push_back(
        {"the test set", unseen->size(), "its samples are copies of training samples"});
    unseen = nullptr;
  }
}

DataDescription RunData::description(const TrainOptions& options) const {
  DataDescription description{.source = source,
                              .train = parts.kept->size(),
                              .val = parts.held_out ? parts.held_out->size() : 0,
                              .test = unseen ? unseen->size() : 0,
                              .train_tokens = train_tokens,
                              .val_tokens = val_tokens,
                              .class_counts = class_counts,
                              .target = target_of(json_of(model)),
                              .features = feature_names_of(json_of(model)),
                              .left_out = left_out};
  if (parts.held_out == test) {
    description.val_origin = "the test set";
  } else if (options.val_split > 0 && parts.held_out != val) {
    description.val_origin = "held out";
  }
  for (const ImageClass& one : model.classes()) description.classes.push_back(one.name);
  return description;
}

std::string RunData::size_in_words() const {
  return train_tokens > 0 ? fmt::format("{} tokens", train_tokens)
                          : fmt::format("{} samples", train->size());
}

std::string RunData::val_fingerprint() const {
  if (!parts.held_out || !trained) return "";
  return fmt::format(
      "{} {} {}",
      fingerprint_of_samples(*parts.held_out, has_record_labels && model.class_count() > 0),
      json_of(model).value("eval_resize", 0), json_of(model).value("eval_size", 0));
}

About about_of(const Run::State& run) {
  const RunData& data = run.data;
  const TrainOptions& options = run.options;
  About about{options.app,  options.recipe,    data.source,        data.fingerprint,
              options.seed, options.val_split, json_of(data.model)};
  about.keep_options(*run.app, options);
  about.trained = data.trained.value_or(TrainedSamples());
  if (options.no_eval && run.start.resumes) {
    const About& before = run.start.saved->about;
    about.val_check = before.val_check;
    about.test_check = before.test_check;
    about.val_fingerprint = before.val_fingerprint;
  } else if (data.trained) {
    about.val_check = spot_check(data.parts.held_out);
    about.test_check = spot_check(data.unseen);
    about.val_fingerprint = data.val_fingerprint();
  }
  about.block_layout = block_totals(*data.parts.kept).layout;
  about.size = data.size_in_words();
  if (data.listing) {
    const RestoredFiles& listing = *data.listing;
    about.manifest =
        listing.manifest.empty() && listing.files ? manifest_of(*listing.files) : listing.manifest;
  }
  return about;
}

}  // namespace millrace::detail
