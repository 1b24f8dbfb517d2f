#pragma once

#include <millrace/stages/decode.hpp>
#include <millrace/training/options.hpp>

namespace millrace::detail {

struct TrainingRows {
  DatasetPtr records;
  DecodeRow decode;
  /// Whether their features are uncorrelated, of mean 0 and of variance 1.
  bool are_white = false;

  std::int64_t size() const { return records->size(); }
};

/// Chooses those of the batch size, the rate, the momentum and the epochs that are left to the
/// recipe, so that a linear model converges to least squares.
void fit_schedule(TrainOptions& options, const TrainingRows& rows);

}  // namespace millrace::detail
