#include <algorithm>
#include <utility>

#include <millrace/base/error.hpp>
#include <millrace/datasets/classes.hpp>
#include <millrace/stages/data_parallel.hpp>
#include <millrace/stages/detail/replica_group.hpp>
#include <millrace/training/detail/assembly.hpp>
#include <millrace/training/detail/extensions.hpp>
#include <millrace/training/options/checks.hpp>

namespace millrace {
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

const TrainOptions& Run::options() const {
  return state_->options;
}

const ModelDescription& Run::model() const {
  return state_->model;
}

const Devices& Run::devices() const {
  return state_->devices;
}

const std::vector<DatasetPtr>& Run::datasets() const {
  return state_->datasets;
}

const BadSamples& Run::bad_samples() const {
  return state_->bad_samples;
}

SampleSource Run::sampler(std::int64_t chunk_size) const {
  return SampleSource(state_->sampler.value(), chunk_size, state_->run_ahead);
}

BatchShape Run::sized(BatchShape shape) const {
  shape.rows = state_->sampler.value().share_sizes();
  shape.depth = static_cast<int>(options().prefetch.value_or(0));
  return shape;
}

Flow<Step> Run::data_parallel(const Flow<Batch>& batches, const BatchShape& shape,
                              Objective objective) const {
  const std::int64_t classes = model().class_count();
  Training training = state_->training;
  training.model = std::move(objective.model);
  training.loss = std::move(objective.loss);
  training.metrics = std::move(objective.metrics);
  training.groups = std::move(objective.groups);
  if (objective.schedule) training.schedule = std::move(objective.schedule);
  if (options().balance == "loss" && !datasets().empty()) {
    const auto targets = shape.all_targets();
    if (targets.size() > 1 || targets[0].type != DType::i32) {
      throw InputError("--balance loss needs a class as the only target; try --balance sampling");
    }
    training.loss = WeightedCrossEntropy(devices(), balancing_weights(*datasets()[0], classes),
                                         static_cast<float>(options().label_smoothing));
  }
  detail::call_extensions(options(), &Extension::training, training, shape, classes);
  if (objective.adjust) objective.adjust(training);
  state_->batch_shape = shape;
  if (state_->data.train) detail::monitor_for(*state_, &training);
  const Replicas replicas(devices(), std::move(training), shape);
  replicas.group().expect_classes(classes);
  state_->replicas = replicas;
  return millrace::data_parallel(batches, replicas, state_->monitor, state_->run_ahead);
}

}  // namespace millrace
