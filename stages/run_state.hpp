#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include <millrace/datasets/sampler.hpp>

namespace millrace {

/// What a checkpoint keeps of a run besides the model and the optimizer.
struct RunState {
  struct Best {
    std::string metric;
    double value = 0;
    std::int64_t step = 0;
    std::int64_t epoch = 0;
    std::int64_t epochs_since = 0;
    /// How many samples `value` is over; 0 if that is not known.
    std::int64_t samples = 0;
    /// Whether the epoch stands for the average of the weights: the run kept one, and the trained
    /// weights did not beat it.
    bool is_average = false;
  };

  Position position;
  /// Over the epoch under way.
  double loss_sum = 0;
  double count = 0;
  double correct = 0;
  /// Of its latest step.
  double learning_rate = 0;
  std::optional<Best> best;
  /// The highest "val_acc" so far.
  std::optional<double> best_accuracy;

  /// Throws `InputError` if they are damaged. Notes without a state give that of a new run.
  static RunState from_notes(const std::map<std::string, std::string>& notes);
  void to_notes(std::map<std::string, std::string>& notes) const;
};

}  // namespace millrace
