#include "stages/rig.hpp"

#include <algorithm>

#include <catch2/catch_test_macros.hpp>

#include <millrace/models/mlp.hpp>

namespace millrace::testing {
namespace {

// A snapshot is pooled memory, which the run needs back.
Weights copy_of(const Weights& weights) {
  Weights copy;
  for (const auto& [name, tensor] : weights) {
    std::ranges::copy(tensor.span<float>(), (copy[name] = host_tensor(tensor.shape)).as<float>());
  }
  return copy;
}

void note(Step step, Outcome& outcome) {
  if (step.update) outcome.updates.push_back(*step.update);
  if (step.scores) outcome.scores.push_back(*step.scores);
  outcome.outputs.insert(outcome.outputs.end(), step.outputs.begin(), step.outputs.end());
  if (step.snapshot) {
    outcome.last = *std::exchange(step.snapshot, {});
    outcome.last.weights = copy_of(outcome.last.weights);
    outcome.last.average = copy_of(outcome.last.average);
    for (auto& [name, slot] : outcome.last.optimizer->slots) slot = copy_of(slot);
  }
  if (step.ticket.phase == Phase::marker) outcome.markers.push_back(std::move(step));
}

template <class T>
void fill(const TensorView& tensor, const std::vector<T>& values) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (tensor.type == DType::u8)
      tensor.as<std::uint8_t>()[i] = static_cast<std::uint8_t>(values[i]);
    if (tensor.type == DType::i32)
      tensor.as<std::int32_t>()[i] = static_cast<std::int32_t>(values[i]);
    if (tensor.type == DType::f32) tensor.as<float>()[i] = static_cast<float>(values[i]);
  }
}

void set_all(BatchRow& row, const std::map<std::string, std::vector<double>>& tensors) {
  for (const auto& [name, all] : tensors) {
    const auto set_as = [&]<class T>(T) { row.set(name, std::vector<T>(all.begin(), all.end())); };
    const DType type = row[name].type;
    type == DType::u8    ? set_as(std::uint8_t{})
    : type == DType::i32 ? set_as(std::int32_t{})
    : type == DType::i64 ? set_as(std::int64_t{})
    : type == DType::f64 ? set_as(double{})
                         : set_as(float{});
  }
}

}  // namespace

void pack_sample(const Example& example, BatchRow& inputs, BatchRow& targets) {
  fill(inputs, example.input);
  fill(targets, example.target);
  set_all(inputs, example.inputs);
  set_all(targets, example.targets);
}

std::vector<double> Outcome::losses() const {
  std::vector<double> all(updates.size());
  std::ranges::transform(updates, all.begin(), &UpdateFigures::loss);
  return all;
}

std::vector<float> Outcome::weights(const std::string& prefix) const {
  std::vector<float> all;
  for (const auto& [name, tensor] : last.weights) {
    if (name.starts_with(prefix)) std::ranges::copy(tensor.span<float>(), std::back_inserter(all));
  }
  return all;
}

Outcome run(Experiment experiment, const Devices& devices) {
  experiment.sampling.replicas = static_cast<int>(devices.size());
  const Sampler sampler(experiment.size, experiment.sampling);
  const Example first = experiment.example({.epoch = 1}, 0);
  const DType row_type = experiment.training.model.vocabulary > 0 ? DType::i32 : DType::f32;
  BatchShape shape{.input = experiment.image.value_or(Shape{std::ssize(first.input)}),
                   .input_type = experiment.image ? DType::u8 : row_type,
                   .target = {std::ssize(first.target)},
                   .target_type = experiment.target_type,
                   .rows = sampler.share_sizes(),
                   .depth = 2,
                   .evaluation_input = experiment.evaluation_image};
  if (!experiment.inputs.empty()) {
    shape = {
        .rows = shape.rows, .depth = 2, .inputs = experiment.inputs, .targets = experiment.targets};
  }
  const auto read = [&](Samples<std::int64_t> indices) {
    const Ticket ticket = indices.header.share.ticket;
    return map_samples(std::move(indices),
                       [&](std::int64_t i) { return experiment.example(ticket, i); });
  };

  Graph graph;
  const auto batches = graph.source("sample", SampleSource(sampler, 3))
                           .then("read", read, parallel)
                           .then("batch", Batcher<Example>(devices, shape));
  const auto steps =
      data_parallel(batches, Replicas(devices, experiment.training, shape), experiment.monitor);
  Outcome outcome;
  steps.sink("note", [&](const Step& step) { note(step, outcome); });
  if (experiment.extend) experiment.extend(steps);
  if (experiment.edit) experiment.edit(graph);
  outcome.report = graph.run(experiment.running);
  return outcome;
}

void check_steps_are_prepared(Experiment experiment, const Devices& devices) {
  const auto counters = [&] {
    std::vector<DeviceCounters> all;
    for (const auto& device : devices) all.push_back(device->counters());
    return all;
  };
  struct Watch {
    std::function<void()> start;  // the last stage's, so after every other's
    void operator()(const Step& /*step*/) const {}
  };
  std::vector<DeviceCounters> before;
  experiment.extend = [&](const Flow<Step>& steps) {
    steps.sink("watch", Watch{[&] { before = counters(); }});
  };
  run(experiment, devices);
  CHECK(before.at(0).allocations > 0);
  CHECK(before == counters());
}

Experiment clusters(std::int64_t size, std::int64_t batch_size, std::int64_t epochs) {
  const auto example = [](const Ticket& ticket, std::int64_t index) {
    Random random = Random(ticket.dataset).fork(index);
    Example made{std::vector<float>(8), {static_cast<double>(index % 3)}};
    for (float& value : made.input) value = static_cast<float>(random.normal());
    made.input[index % 3] += 2;
    return made;
  };
  return {.training = {.model = mlp({.widths = {8, 16, 16, 3}, .dropout = 0.2F}),
                       .optimizer = Sgd{.lr = 0.05, .momentum = 0.9},
                       .bucket_bytes = 1024},
          .size = size,
          .example = example,
          .sampling = {.batch_size = batch_size, .epochs = epochs}};
}

}  // namespace millrace::testing
