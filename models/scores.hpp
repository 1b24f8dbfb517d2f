#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace millrace {

/// How one class fared. 0 / 0 counts as 0.
struct ClassScores {
  /// The samples of the class, those predicted as it, and those that are both.
  std::int64_t samples = 0, predicted = 0, correct = 0;

  double precision() const;
  double recall() const;
  double f1() const;
};

/// A model's metrics over a whole set, from counts and never from a mean of batches.
struct Scores {
  /// The targets that were scored, without padding: for sequences, tokens and not sequences.
  std::int64_t samples = 0;
  /// Always "loss". For classes also "accuracy", macro "precision", "recall" and "f1", "micro_f1"
  /// and "youden" (adjusted balanced accuracy); for more than 5 classes, "top5". For tokens, only
  /// "loss", "accuracy" and "perplexity". Then those of `Training::metrics`.
  std::map<std::string, double> metrics;
  /// By class; empty for values and tokens.
  std::vector<ClassScores> per_class;
};

/// From totals as `ops::AccumulateMetrics` leaves them, and perhaps the count of top-5 hits behind
/// them. Macro means follow scikit-learn: they cover the classes that occur as a target or a
/// prediction, and 0 / 0 counts as 0. Youden's index covers those that occur as a target, and is 0
/// for just one.
Scores scores_from(std::span<const double> totals, bool has_classes);
/// For a language model. The perplexity is e to the power of the loss.
Scores token_scores_from(std::span<const double> totals);

}  // namespace millrace
