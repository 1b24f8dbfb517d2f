#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <millrace/models/average.hpp>
#include <millrace/models/losses.hpp>
#include <millrace/models/metric.hpp>
#include <millrace/models/mixing.hpp>
#include <millrace/models/model_state.hpp>
#include <millrace/models/optimizers.hpp>
#include <millrace/models/schedules.hpp>
#include <millrace/models/tape.hpp>

namespace millrace {

/// Parameters with settings of their own. A parameter joins the first group that matches it.
struct ParameterGroup {
  std::vector<std::string> patterns;  // see `name_matches`
  double rate_scale = 1;
  std::optional<double> weight_decay;
  /// In place of the run's. The run's schedule scales its rate as it does the main one's.
  std::optional<Optimizer> optimizer;
  /// In place of the run's.
  Schedule schedule;
};

/// For f16, whose small gradients would otherwise round to zero.
struct LossScaling {
  float initial = 65536;
  /// Steps without an overflow after which the scale doubles.
  int growth_interval = 2000;
  /// This many overflows in a row stop the run.
  int max_overflows = 25;
};

/// A model, and how it learns.
struct Training {
  Model model;
  Loss loss = CrossEntropy{};
  /// Beside the usual `Scores`.
  std::vector<Metric> metrics;
  Optimizer optimizer = Sgd{};
  /// Where `optimizer` takes only matrices, as Muon does, this one takes all but the hidden
  /// matrices and filters: embeddings, the head, norms and biases. The head is the last matrix
  /// declared, unless the model has a vocabulary. A group's own optimizer goes before both.
  std::optional<Optimizer> companion;
  Schedule schedule = ConstantRate{};
  std::vector<ParameterGroup> groups;
  /// Patterns of parameters that keep their values. A batch norm whose running statistics are
  /// among them normalises with those in training too.
  std::vector<std::string> frozen;
  /// The most that the norm of all gradients together may be; 0 for no limit.
  double clip_norm = 0;
  /// f32, bf16 or f16, for activations and products. Master weights and gradients are always f32.
  DType real = DType::f32;
  LossScaling loss_scaling;
  /// Batch norm takes its statistics over all replicas' shares, instead of over each one.
  bool shares_statistics = false;
  /// How far each step moves the running statistics towards its own, from 0 to 1.
  double statistics_momentum = 0.1;
  /// Gradients are reduced in slices of up to about this size, each as soon as backward has made
  /// it. The last slices are smaller, down to a sixteenth.
  std::size_t bucket_bytes = std::size_t{16} << 20U;
  /// f32, or bf16 to halve the gradients that replicas exchange. Counts, losses and statistics
  /// stay exact.
  DType reduce_type = DType::f32;
  /// On a GPU, records passes and updates before the first step, and replays them as CUDA graphs.
  /// Turn it off if the model, the loss or the optimizer must run its host code at every step.
  bool replays = true;
  /// Draws the first weights, unless `initial` gives them.
  std::uint64_t seed = 0;
  /// Weights to start from; with the optimizer's state and the notes, a run to go on with.
  std::optional<ModelState> initial;
  /// Its draws follow from `seed` and the step.
  Mixing mixing;
  /// If set, each device also keeps an average of the weights and the running statistics, as
  /// `Ema` asks for one. An `Evaluation` may score it, and checkpoints hold it.
  Averaging average;

  /// Throws `InputError` for a value out of range, a pattern that matches nothing, or an initial
  /// state that does not fit. A run checks this too.
  void check() const;
};

}  // namespace millrace
