#include <cmath>
#include <numeric>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/classes.hpp>
#include <millrace/datasets/io/records.hpp>
#include <millrace/training/detail/app_data.hpp>
#include <millrace/training/detail/extensions.hpp>

namespace millrace::detail {
namespace {

constexpr const char* unnamed_source = "built-in data";

Data opened(const App& app, const TrainOptions& options, const ModelDescription& saved) {
  if (!app.data.open) throw Error("the " + app.name + " app has no `data.open`");
  Data data = app.data.open(options, saved);
  if (data.source.empty()) data.source = options.data.empty() ? unnamed_source : options.data;
  if (!data.train || data.train->size() < 1) {
    throw InputError(options.data.empty() ? "there are no samples; name the data with --data"
                                          : data.source + (std::filesystem::exists(data.source)
                                                               ? " has no samples"
                                                               : " does not exist"));
  }
  if (data.model.empty()) json_of(data.model) = Json::object();
  std::vector<ImageClass> classes;
  classes.reserve(data.classes.size());
  for (const std::string& name : data.classes) classes.push_back({name});
  if (!classes.empty()) data.model.set_classes(classes);
  return data;
}

/// With its labels checked, and a fingerprint.
Data labelled(Data data) {
  for (const DatasetPtr& set : {data.train, data.val, data.test}) {
    const ClassMembers members = set && data.has_record_labels && !data.classes.empty()
                                     ? class_members(*set)
                                     : ClassMembers{};
    if (members.size() <= data.classes.size()) continue;
    refuse(data.source, "sample {} has the label {}, but the {} classes are numbered from 0",
           members.back().front(), members.size() - 1, data.classes.size());
  }
  if (data.fingerprint.empty())
    data.fingerprint =
        fingerprint_of_samples(*data.train, data.has_record_labels && data.model.class_count() > 0);
  return data;
}

}  // namespace

Data open_data(const App& app, const TrainOptions& options, const ModelDescription& saved) {
  Data data = labelled(opened(app, options, saved));
  if (const std::int64_t classes = data.model.class_count();
      classes > 0 && data.has_record_labels) {
    for (const auto& members : class_members(*data.train, classes))
      data.class_counts.push_back(std::ssize(members));
  }
  if (const std::int64_t with_label =
          std::reduce(data.class_counts.begin(), data.class_counts.end());
      data.has_record_labels && !data.classes.empty() && with_label < data.train->size()) {
    notice(fmt::format("{} of {} records have no label, and count only if a stage gives them one.",
                       data.train->size() - with_label, data.train->size()));
  }
  extend_training(options, data);
  data.test = extended(options, data.test);
  data.val = extended(options, data.val);
  return data;
}

Data open_part(const App& app, const TrainOptions& options, const Json& model,
               const std::string& source, Part part) {
  if (app.data.open_part) return app.data.open_part(options, described(model), source, part);
  TrainOptions named = options;
  if (named.data.empty() && !source.starts_with("built-in ") && source != downloaded_data)
    named.data = source;
  Data data = labelled(opened(app, named, described(model)));
  if (data.model.classes() == classes_of(model)) return data;
  throw InputError(data.source + " has other classes than the model, or has them in another order");
}

DatasetPtr open_inputs(const App& app, const TrainOptions& options, const Json& model,
                       const std::string& file) {
  if (app.data.open_inputs) return app.data.open_inputs(options, described(model), file);
  TrainOptions named = options;
  named.data = file;
  return opened(app, named, described(model)).train;
}

std::int64_t validation_count(std::int64_t samples, double val_split) {
  if (val_split == 0) return 0;
  const auto size = static_cast<double>(samples);
  const double count = val_split < 1 ? std::max(std::round(val_split * size), 1.0) : val_split;
  if (count != std::floor(count) || count >= size) {
    throw InputError(
        fmt::format("--val-split {} does not fit {} samples; give a fraction, or a "
                    "whole number that leaves some to train on",
                    val_split, size));
  }
  return static_cast<std::int64_t>(count);
}

DatasetSplit split_for_validation(const App& app, const DatasetPtr& samples, double val_split,
                                  std::uint64_t seed, ReadingRules rules) {
  if (val_split == 0 || app.data.hold_out == HoldOut::end_of_text) return {samples, nullptr};
  const std::int64_t count = validation_count(samples->size(), val_split);
  if (app.data.hold_out == HoldOut::at_random || rules == ReadingRules::version_1)
    return hold_out(samples, count, seed);
  DatasetSplit parts = hold_out_by_class(samples, count, seed);
  if (parts.held_out->size() == count) return parts;
  throw InputError(fmt::format(
      "--val-split {} would leave a class with no image to train on; hold out at most {}",
      val_split, parts.held_out->size()));
}

Data open_val_data(const App& app, TrainOptions options, const Json& model,
                   const std::string& path) {
  options.data = path;
  options.source.labels = options.source.val_labels;
  options.source.manifest.clear();
  Data data;
  try {
    data = open_part(app, options, model, "",
                     app.data.hold_out == HoldOut::end_of_text ? Part::all : Part::val);
  } catch (const InputError& error) {
    const std::string cause = error.what();
    if (cause.find("--labels") == std::string::npos) throw;
    throw InputError(cause + " (for --val-data, the option is --val-labels)");
  }
  DatasetPtr samples = data.val ? data.val : data.test ? data.test : data.train;
  if (!samples) samples = open_part(app, options, model, "", Part::all).train;
  return {.val = extended(options, samples),
          .left_out = data.left_out,
          .val_tokens = data.train_tokens};
}

}  // namespace millrace::detail
