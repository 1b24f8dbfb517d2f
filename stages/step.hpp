#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <millrace/datasets/sampler.hpp>
#include <millrace/models/named_tensors.hpp>
#include <millrace/models/scores.hpp>
#include <millrace/stages/snapshot.hpp>

namespace millrace {

/// One optimizer step, over all replicas.
struct UpdateFigures {
  double loss = 0;
  double learning_rate = 0;
  /// Before clipping. Measured only with clipping or f16.
  std::optional<double> gradient_norm;
  /// With f16: the scale from the next step on.
  std::optional<double> loss_scale;
  /// The weights stayed as they were: the gradients overflowed, or every target was padding.
  bool skipped = false;
  /// Those that are not padding, which `loss` is the mean over. A sequence has one for each token.
  std::int64_t targets = 0;
  /// The share of them that was predicted, if they are classes or tokens.
  std::optional<double> accuracy;
  /// The same two over the epoch so far.
  double running_loss = 0;
  std::optional<double> running_accuracy;
};

/// Time since the warm-up, which is the run's first two steps.
struct Pace {
  double seconds = 0;
  std::int64_t steps = 0;
  /// Without evaluation.
  double training_seconds = 0;
  std::int64_t training_samples = 0;
  /// Without padding. For sequences, these are the tokens trained on.
  std::int64_t training_targets = 0;
  /// How long each device's compute stream has worked.
  std::vector<double> busy_seconds;

  /// From 0 to 1.
  double busy_share(std::size_t replica) const {
    return seconds > 0 ? std::min(busy_seconds.at(replica) / seconds, 1.0) : 0;
  }
};

/// A ticket that the devices have finished.
struct Step {
  /// Its `ending` and `saves` are also set where patience ran out.
  Ticket ticket;
  /// For the last micro-batch of a step.
  std::optional<UpdateFigures> update;
  /// For the last batch of an evaluation.
  std::optional<Scores> scores;
  /// For a batch of predictions: the model's first output, as [samples, outputs].
  std::vector<float> outputs;
  /// At an epoch's end: "train_loss", "train_acc", "learning_rate", and NAME_loss, NAME_acc and so
  /// on for each evaluation.
  std::map<std::string, double> epoch;
  bool is_best = false;
  /// If the ticket saves, shows the weights or is the best. It is pooled memory: while two are
  /// held, no more are taken.
  Snapshot snapshot;
  Pace pace;
  /// With `outputs`: one sample's shape of them, what the loss says that they are, and the rest.
  Shape output_shape;
  std::optional<Task> task;
  std::vector<OutputValues> other_outputs;

  /// Whether its snapshot goes to the disk.
  bool is_saved() const { return ticket.saves || is_best; }
  std::optional<std::int64_t> save_point() const { return ticket.save_point(); }
};

/// Which epoch is the best, and when to stop waiting for a better one.
struct Monitor {
  /// A key of `Step::epoch`, or empty. Lower is better for a loss or a perplexity, and higher for
  /// the others, unless a `Metric` says otherwise.
  std::string metric;
  /// Stop after this many epochs without a gain; 0 for never.
  int patience = 0;
  /// Whether the weights that the run starts from can be the best, if they are evaluated.
  bool judges_start = false;
};

}  // namespace millrace
