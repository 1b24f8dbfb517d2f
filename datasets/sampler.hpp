#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <millrace/devices/device.hpp>

namespace millrace {

namespace backend {
class RankLink;
}

/// How far a run has come. With the seed, it decides every later batch.
struct Position {
  std::int64_t steps = 0;
  std::int64_t epochs = 0;   // finished
  std::int64_t samples = 0;  // of the epoch under way; all of them if only its evaluation is left

  bool operator==(const Position&) const = default;
};

enum class Phase : std::uint8_t { train, evaluate, predict, marker };
enum class Ending : std::uint8_t { none, finished, stopped_early, interrupted };

/// One unit of a run's work: a micro-batch, an evaluation batch, or a marker between them. It
/// travels with its samples, so a stage that runs ahead still knows what each message belongs to.
struct Ticket {
  Phase phase = Phase::marker;
  /// Which data set the samples are of; the training set is 0.
  int dataset = 0;
  /// The name of an evaluation.
  std::string name;
  /// Whether this is the first, and the last, of its optimizer step or its evaluation.
  bool opens = true;
  bool closes = true;
  /// In that whole step or evaluation.
  std::int64_t samples = 0;
  /// From 1; 0 before training.
  std::int64_t epoch = 0;
  /// Once this ticket's step is done.
  Position position;
  std::int64_t total_steps = 0;
  std::int64_t total_epochs = 0;

  // For a marker.
  bool ends_epoch = false;
  bool saves = false;
  /// Its `Step` has a snapshot, also if nothing is saved.
  bool shows_weights = false;
  Ending ending = Ending::none;

  /// A number that never falls, for a marker that may lead to a checkpoint; see `SavedStates`.
  std::optional<std::int64_t> save_point() const {
    return saves || ends_epoch ? std::optional(position.steps + position.epochs) : std::nullopt;
  }
};

/// One replica's part of a ticket. It may be empty.
struct Share {
  Ticket ticket;
  /// Among those of this process.
  int replica = 0;
  std::int64_t rows = 0;
  /// Counts all shares of the run.
  std::int64_t number = 0;
  /// Forked by a sample's index, it gives that sample's generator for this epoch.
  std::uint64_t random_key = 0;
};

/// The numbers of rows that a share can have, largest first, so that everything can be allocated
/// and planned before the first step.
struct ShareSizes {
  std::vector<std::int64_t> train, evaluate, predict;
  /// The replicas of other ranks that take shares too.
  int remote = 0;

  std::int64_t largest() const;
};

/// A pass over a whole data set, in order.
struct Evaluation {
  std::string name = "val";
  int dataset = 1;
  std::int64_t size = 0;
  /// Hands back the model's outputs instead of scores.
  bool predicts = false;
  /// If less than `size`, the pass takes only this many samples, evenly spaced; 0 for all.
  std::int64_t thinned_to = 0;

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
};

/// Lays a run out as tickets, and deals each ticket's samples to the replicas. The order depends on
/// the seed and the epoch alone; no sample is repeated or dropped to even out the shares.
class Sampler {
 public:
  struct Dealt {
    Share share;
    std::vector<std::int64_t> indices;
  };

  /// `size` is the training set's. Throws `InputError` for options out of range.
  Sampler(std::int64_t size, SamplerOptions options);

  /// Every ticket gives one share for each replica, in the replicas' order.
  std::optional<Dealt> next();

  ShareSizes share_sizes() const;
  int replicas() const { return options_.replicas; }

 private:
  using Clock = std::chrono::steady_clock;

  /// A ticket, and its range of the epoch's order or of the evaluated set.
  struct Planned {
    Ticket ticket;
    std::int64_t first = 0;
    std::int64_t count = 0;
    /// Of an evaluated set, before thinning.
    std::int64_t size = 0;
  };

  void plan();
  void plan_step();
  void plan_evaluations();
  void leave_evaluation();
  void plan_marker(bool ends_epoch);
  Ticket ticket(Phase phase) const;
  Ending ending();
  bool is_interrupted();
  bool is_time_to_save() const;
  backend::RankLink* link() const;
  std::int64_t steps_for(std::int64_t samples) const;

  std::int64_t size_;
  SamplerOptions options_;
  Position position_;
  std::vector<std::int64_t> order_;
  std::int64_t order_epoch_ = 0;
  std::deque<Planned> planned_;
  int next_replica_ = 0;
  std::int64_t shares_ = 0;
  bool has_begun_ = false;
  bool has_ended_ = false;
  Clock::time_point last_save_;
  // What all ranks have agreed on.
  bool is_end_granted_ = false;
  bool is_save_granted_ = false;
};

}  // namespace millrace
