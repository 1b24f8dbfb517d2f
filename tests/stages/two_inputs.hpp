#pragma once

// The model and the cases of tests/fixtures/loss_cases.py.

#include <algorithm>
#include <string>
#include <vector>

#include <millrace/models/layers.hpp>
#include <millrace/models/loss_functions.hpp>

#include "fixtures/closeness.hpp"
#include "fixtures/fixture.hpp"
#include "stages/rig.hpp"

namespace millrace::testing {

inline constexpr Tolerance other_order{3e-6, 1e-5};

inline Model two_inputs(bool is_per_pixel) {
  Model model;
  const Linear points(model.parameters, "points", 3, 5);
  const Linear meta(model.parameters, "meta", 2, 5);
  const Linear head(model.parameters, "head", 5, 6);
  const Linear box(model.parameters, "box", 5, 2);
  model.forward = [=](Tape& tape, const NamedValues& inputs) -> NamedValues {
    const Value shift = meta(tape, normalize(tape, inputs["meta"], 1.0F / 128));
    const Value hidden = tanh(tape, add(tape, points(tape, normalize(tape, inputs["points"])),
                                        reshape(tape, shift, {-1, 1, 5})));
    const Value pooled = mean(tape, hidden, 1);
    return {{"logits", head(tape, is_per_pixel ? hidden : pooled)}, {"box", box(tape, pooled)}};
  };
  return model;
}

inline Value class_and_box(Tape& tape, const NamedValues& outputs, const NamedValues& targets) {
  const Value miss = pow(tape, subtract(tape, outputs["box"], targets["box"]), 2);
  return add(tape, cross_entropy(tape, outputs["logits"], targets["class"], 0.125F),
             scale(tape, mean(tape, miss, 1), 3));
}

/// A case, by its first target. Each epoch is one step on all seven samples.
inline Experiment recorded_case(const std::string& name, const Devices& devices) {
  Experiment experiment{.training = {.model = two_inputs(name == "mask"),
                                     .loss = CrossEntropy{0.125F},
                                     .optimizer = Sgd{name == "labels" ? 1 : 0.25, 0.75},
                                     .bucket_bytes = 64},
                        .size = 7,
                        .sampling = {.batch_size = 7,
                                     .epochs = 10,
                                     .evaluations = {{"val", 1, 7}, {"outputs", 1, 7, true}},
                                     .evaluation_batch_size = 5},
                        .inputs = {{"points", {4, 3}}, {"meta", {2}, DType::u8}}};
  Training& training = experiment.training;
  if (name == "class") {
    // The boxes are exact in 16 bits.
    experiment.targets = {{"class", {}, DType::i32}, {"box", {2}, DType::f16}};
    training.loss = ComposedLoss{class_and_box, Task::classes};
  } else if (name == "labels") {
    experiment.targets = {{"labels", {6}, DType::u8}};
    training.loss = BinaryCrossEntropy{Constant(devices, {0.5, 1, 1.5, 2, 2.5, 3})};
  } else {
    experiment.targets = {name == "soft" ? TensorShape{"soft", {6}}
                                         : TensorShape{"mask", {4}, DType::i32}};
  }
  const Fixture weights = Fixture("losses")["weights"];
  training.initial.emplace();
  for (const std::string& key : weights.keys()) {
    const Tensor& tensor = training.initial->weights[key] = host_tensor(weights[key].shape());
    std::ranges::copy(weights[key].values_as<float>(), tensor.as<float>());
  }
  experiment.example = [targets = experiment.targets](const Ticket&, std::int64_t index) {
    const auto row = [&](const std::string& key) {
      const std::vector<double> all = Fixture("losses")["batch"][key].values();
      const std::int64_t width = std::ssize(all) / 7;
      return std::pair(key, std::vector(&all[index * width], &all[index * width] + width));
    };
    Example example{.inputs = {row("points"), row("meta")}};
    for (const TensorShape& target : targets) example.targets.insert(row(target.name));
    return example;
  };
  return experiment;
}

}  // namespace millrace::testing
