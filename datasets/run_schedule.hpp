#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <millrace/datasets/dataset.hpp>
#include <millrace/datasets/ticket.hpp>
#include <millrace/devices/device.hpp>

namespace millrace {

/// A pass over a whole data set, in order.
struct Evaluation {
  std::string name = "val";
  int dataset = 1;
  std::int64_t size = 0;
  /// Hands back the model's outputs instead of scores.
  bool predicts = false;
  /// If less than `size`, the pass takes only this many samples, evenly spaced; 0 for all.
  std::int64_t thinned_to = 0;
  /// Takes `Training::average` in place of the weights. As "val_ema" beside "val", it is also their
  /// rival for a `Monitor`.
  bool of_average = false;

  std::int64_t samples() const { return thinned_to > 0 && thinned_to < size ? thinned_to : size; }
};

struct SamplerOptions {
  /// Over all replicas and micro-batches. The last batch of an epoch may be short.
  std::int64_t batch_size = 32;
  std::int64_t epochs = 1;
  std::uint64_t seed = 0;
  /// Those of this process.
  int replicas = 1;
  /// With several ranks, `Device::remote()`. Their shares are left out, and all ranks save and end
  /// after the same step. Without its `ranks`, this one decides alone.
  RemoteDevices remote;
  /// Micro-batches that each batch is cut into.
  int accumulate = 1;
  /// If not empty: the samples of each class (see `class_members`). An epoch keeps its length, and
  /// takes equally many of each, so it repeats some samples and leaves others out.
  std::vector<std::vector<std::int64_t>> balanced_classes;
  /// For shards: the `Reader`'s data sets. Their blocks are then fetched ahead, and the training
  /// set is mixed `shuffle_window` samples at a time; with 0, as many as its cache allows.
  std::vector<DatasetPtr> datasets;
  std::int64_t shuffle_window = 0;
  /// Whether the `Reader` has a sample of one of them in memory, and so needs no block for it.
  std::function<bool(int dataset, std::int64_t index)> is_in_memory;

  /// After each epoch. With no epochs, they are all that the run does.
  std::vector<Evaluation> evaluations;
  /// Also before the first epoch, as epoch 0.
  bool evaluates_first = false;
  /// 0 for the size of a micro-batch.
  std::int64_t evaluation_batch_size = 0;

  /// When to ask for a checkpoint, besides at the end of training; 0 for never.
  std::int64_t save_every_steps = 0;
  std::chrono::duration<double> save_every_time{0};
  bool saves_each_epoch = true;
  /// How often a marker shows the weights to the sinks; 0 for never.
  std::int64_t show_weights_every = 0;

  Position start;
  /// Ends the run once it has made this many steps in all.
  std::optional<std::int64_t> max_steps;
  /// Asked after each step whether to save and end the run.
  std::function<bool()> is_interrupted;
  /// It is also asked before each batch of an evaluation, which a resumed run then starts over. A
  /// stage that saves a state of its own sees some of those samples twice.
  bool interrupts_evaluation = false;

  /// For `Training::mixing`: no micro-batch or share parts a batch's samples 2i and 2i + 1.
  bool keeps_pairs = false;
  /// Repeated augmentation: each sample comes so many times, with another random key each time. An
  /// epoch keeps its length. The copies lie as far apart in their batch as they can.
  int repeats = 1;
};

/// The decisions that a run's position does not make. Every rank's schedule calls these at the same
/// places of the run, and must get the same answers. The default one never stops or saves.
class RunControl {
 public:
  virtual ~RunControl() = default;
  virtual bool should_stop() { return false; }
  virtual bool should_save() const { return false; }
  /// After each step, once it is settled whether that step is saved.
  virtual void note_step(bool /*is_saved*/) {}
};

/// Lays a run out as tickets, and cuts each into one share for each replica. No sample is repeated
/// or dropped to even out the shares. It knows places, and not which samples are there.
class RunSchedule {
 public:
  struct Slice {
    Share share;
    /// The place of its first row in the epoch, or in the evaluation.
    std::int64_t first = 0;
    /// Of an evaluated set, before thinning.
    std::int64_t set_size = 0;
    /// The places of the whole ticket.
    std::int64_t ticket_first = 0, ticket_count = 0;
    /// The first place of a training ticket's step.
    std::int64_t step_first = 0;
  };

  /// `size` is the training set's. Throws `InputError` for options out of range.
  RunSchedule(std::int64_t size, SamplerOptions options);

  /// Every ticket gives one share for each replica, in the replicas' order.
  std::optional<Slice> next(RunControl& control);

  ShareSizes share_sizes() const;
  const SamplerOptions& options() const { return options_; }

 private:
  /// A whole ticket, as in `Slice`.
  struct Planned {
    Ticket ticket;
    std::int64_t first = 0, count = 0, set_size = 0, step_first = 0;
  };

  void plan(RunControl& control);
  void plan_step();
  void plan_evaluations();
  void leave_evaluation();
  void plan_marker(bool ends_epoch, RunControl& control);
  /// The samples that stay together.
  std::int64_t unit(Phase phase) const;
  Ticket ticket(Phase phase) const;
  Ending ending(RunControl& control) const;
  std::int64_t steps_for(std::int64_t samples) const;

  std::int64_t size_;
  SamplerOptions options_;
  Position position_;
  std::deque<Planned> planned_;
  int next_replica_ = 0;
  std::int64_t shares_ = 0;
  bool has_begun_ = false;
  bool has_ended_ = false;
};

}  // namespace millrace
