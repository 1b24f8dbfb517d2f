#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <millrace/pipeline/graph.hpp>
#include <millrace/stages/data_parallel.hpp>

namespace millrace::testing {

/// A sample type of the tests' own, as a user would have.
struct Example {
  std::vector<float> input;
  std::vector<double> target;
  /// By name, in place of those two.
  std::map<std::string, std::vector<double>> inputs, targets;
};

void pack_sample(const Example& example, BatchRow& inputs, BatchRow& targets);

/// A small run of the real graph.
struct Experiment {
  Training training;
  std::int64_t size = 0;
  std::function<Example(const Ticket&, std::int64_t index)> example;
  /// If given, inputs are bytes of these shapes, instead of a row of f32 or of ids.
  std::optional<Shape> image, evaluation_image;
  DType target_type = DType::i32;
  SamplerOptions sampling;
  Monitor monitor;
  /// Adds more stages.
  std::function<void(const Flow<Step>&)> extend;
  RunOptions running;
  /// Taps or replaces stages by name.
  std::function<void(Graph&)> edit;
  /// For examples with named tensors.
  std::vector<TensorShape> inputs, targets;
};

struct Outcome {
  std::vector<UpdateFigures> updates;
  std::vector<Scores> scores;
  std::vector<float> outputs;
  std::vector<Step> markers;  // without their snapshots
  ModelState last;            // a copy of the last snapshot
  GraphReport report;

  std::vector<double> losses() const;
  /// All of them, or those whose name starts with `prefix`.
  std::vector<float> weights(const std::string& prefix = "") const;
};

Outcome run(Experiment experiment, const Devices& devices);

/// Runs it, and checks that no device allocates or builds a plan once every stage has started.
void check_steps_are_prepared(Experiment experiment, const Devices& devices);

/// Three noisy clusters of `size` samples, and an 8-16-16-3 MLP with dropout to tell them apart.
Experiment clusters(std::int64_t size, std::int64_t batch_size, std::int64_t epochs);

}  // namespace millrace::testing
