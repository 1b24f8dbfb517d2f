#include <algorithm>
#include <ranges>
#include <utility>

#include <millrace/apps/detail/extensions.hpp>
#include <millrace/apps/detail/monitor_choice.hpp>
#include <millrace/apps/detail/option_table.hpp>
#include <millrace/apps/detail/run_changes.hpp>
#include <millrace/apps/plugin.hpp>
#include <millrace/devices/error.hpp>
#include <millrace/stages/data_parallel.hpp>

namespace millrace::detail {
namespace {

/// Marks the app's own forward pass, to tell whether an extension has left it in place.
struct OwnForward {
  decltype(Model::forward) forward;

  Value operator()(Tape& tape, const Value& input) const { return forward(tape, input); }
};

/// Every class that has samples then weighs the same, and a sample 1 on average.
std::vector<float> balancing_weights(const Dataset& samples, std::int64_t classes) {
  const ClassMembers members = class_members(samples, classes);
  const auto present = std::ranges::count_if(members, [](const auto& of) { return !of.empty(); });
  std::vector<float> weights;
  for (const auto& of : members) {
    weights.push_back(of.empty() ? 0
                                 : static_cast<float>(samples.size()) /
                                       static_cast<float>(present * std::ssize(of)));
  }
  return weights;
}

}  // namespace

std::vector<Extension> extensions_of(const std::vector<std::string>& plugins,
                                     const std::vector<Extension>& own) {
  std::vector<Extension> all;
  for (const std::string& file : plugins) {
    if (file != no_plugin) all.push_back(load_plugin(file));
  }
  all.insert(all.end(), own.begin(), own.end());
  return all;
}

ImageData open_images_with(const std::vector<Extension>& extensions, const std::string& path,
                           const ImageDataOptions& wanted) {
  for (const Extension& extension : std::views::reverse(extensions)) {
    if (!extension.open_images) continue;
    ImageData images = extension.open_images(path, wanted);
    if (images.classes.empty()) throw InputError("a plug-in opened " + path + " with no classes");
    return images;
  }
  return open_image_data(path, wanted);
}

DatasetPtr extended(const std::vector<Extension>& extensions, DatasetPtr samples, Split split) {
  for (const Extension& extension : extensions) {
    if (!samples || !extension.dataset) continue;
    samples = extension.dataset(std::move(samples), split);
    if (!samples || samples->size() < 1) throw InputError("a plug-in's data set has no samples");
  }
  return samples;
}

void extend_training(const std::vector<Extension>& extensions, Data& data) {
  const std::int64_t size = data.train->size();
  data.train = extended(extensions, data.train, Split::train);
  if (data.train->size() != size) data.fingerprint += "/" + std::to_string(data.train->size());
}

Data load_data(const App& app, const TrainOptions& options, const Json& saved) {
  const std::vector<Extension> extensions = extensions_of(options.plugins, options.extensions);
  Data data = app.load(options, saved);
  if (app.has_classes()) {
    for (const auto& members : class_members(*data.train, data.model.at("classes"))) {
      data.class_counts.push_back(std::ssize(members));
    }
  }
  extend_training(extensions, data);
  data.test = extended(extensions, data.test, Split::test);
  data.val = extended(extensions, data.val, Split::test);
  return data;
}

void expect_plugin(const SavedModel& saved, const std::vector<std::string>& plugins,
                   const std::vector<Extension>& own) {
  if (!plugins.empty() || !own.empty()) return;
  if (saved.about.needs_plugin) {
    throw InputError(saved.file.string() +
                     " was trained with a plug-in that changes the model or its input; pass that "
                     "with --plugin, or --plugin none to use the weights without it");
  }
  // Version 1 did not note what its plug-ins changed.
  if (saved.about.reading == ReadingRules::version_1 &&
      saved_option(saved, "plugin").starts_with("[\"/")) {
    notice("This model was trained with a plug-in; if that changed the model, pass --plugin.");
  }
}

Flow<Step> on_devices(Graph& graph, const Flow<Batch>& batches, const BatchShape& shape, Job job) {
  const auto classes = job.model.value<std::int64_t>("classes", 0);
  if (job.options.balance == "loss" && !job.datasets.empty()) {
    job.training.loss =
        WeightedCrossEntropy(job.devices, balancing_weights(*job.datasets[0], classes),
                             static_cast<float>(job.options.label_smoothing));
  }
  auto& forward = job.training.model.forward;
  forward = OwnForward{std::move(forward)};
  call_extensions(job.options, &Extension::training, job.training, shape, classes);
  if (forward.target<OwnForward>() == nullptr) job.on_model_changed();
  if (!job.options.app.empty()) find_app(job.options.app).adjust(job.training, job.options);
  if (job.monitor.metric.starts_with("val_")) {
    job.monitor = monitor_for(job.options, job.model, true, &job.training.metrics);
  }
  const Replicas replicas(job.devices, std::move(job.training), shape);
  const Flow<Step> steps = data_parallel(batches, replicas, job.monitor, job.run_ahead);
  call_extensions(job.options, &Extension::graph, graph, replicas);
  return steps;
}

}  // namespace millrace::detail
