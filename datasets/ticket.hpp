#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace millrace {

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

  /// As `Evaluation::of_average`.
  bool of_average = false;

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
  /// Forked by a sample's index, it gives that sample's generator for this epoch. Each copy of
  /// a repeated sample comes in a chunk with another key.
  std::uint64_t random_key = 0;
};

/// The numbers of rows that a share can have, largest first, so that everything can be allocated
/// and planned before the first step.
struct ShareSizes {
  std::vector<std::int64_t> train, evaluate, predict;
  /// The replicas of other ranks that take shares too.
  int remote = 0;
  /// As `SamplerOptions::keeps_pairs`.
  bool keeps_pairs = false;

  std::int64_t largest() const;
};

}  // namespace millrace
