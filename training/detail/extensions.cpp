#include <algorithm>
#include <ranges>
#include <utility>

#include <millrace/base/error.hpp>
#include <millrace/stages/data_parallel.hpp>
#include <millrace/training/detail/extensions.hpp>
#include <millrace/training/detail/monitor_choice.hpp>
#include <millrace/training/detail/option_table.hpp>
#include <millrace/training/plugin.hpp>

namespace millrace::detail {
namespace {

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

Flow<Step> on_devices(Graph& graph, const Flow<Batch>& batches, const BatchShape& shape, Job job) {
  const auto classes = job.model.value<std::int64_t>("classes", 0);
  if (job.options.balance == "loss" && !job.datasets.empty()) {
    job.training.loss =
        WeightedCrossEntropy(job.devices, balancing_weights(*job.datasets[0], classes),
                             static_cast<float>(job.options.label_smoothing));
  }
  call_extensions(job.options, &Extension::training, job.training, shape, classes);
  if (!job.options.app.empty()) find_app(job.options.app).adjust(job.training, job.options);
  if (job.monitor.metric.starts_with("val_")) {
    job.monitor.metric = monitor_for(job.options, job.model, true, &job.training.metrics).metric;
  }
  const Replicas replicas(job.devices, std::move(job.training), shape);
  if (job.replicas != nullptr) *job.replicas = replicas;
  const Flow<Step> steps = data_parallel(batches, replicas, job.monitor, job.run_ahead);
  call_extensions(job.options, &Extension::graph, graph, replicas);
  return steps;
}

}  // namespace millrace::detail
