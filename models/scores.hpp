#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace millrace {

/// What a model's first output and its first target are, which decides the scores and what
/// `predict` prints.
enum class Task : std::uint8_t {
  /// Logits for a softmax. Each row's target is an i32 class, or a probability for each class.
  classes,
  /// Logits for sigmoids. Each has a target from 0 to 1. A label is present above one half.
  labels,
  /// Only the loss is scored.
  values
};

/// How one class fared. 0 / 0 counts as 0.
struct ClassScores {
  /// The samples of the class, those predicted as it, and those that are both.
  std::int64_t samples = 0, predicted = 0, correct = 0;

  double precision() const;
  double recall() const;
  double f1() const;
  /// The intersection over the union.
  double iou() const;
};

/// A model's metrics over a whole set, from counts and never from a mean of batches.
struct Scores {
  /// The targets that were scored, without padding: tokens of sequences, and pixels of masks.
  std::int64_t samples = 0;
  /// Always "loss". For classes also "accuracy", macro "precision", "recall" and "f1", "micro_f1"
  /// and "youden" (adjusted balanced accuracy); for more than 5 classes, "top5". For pixels also
  /// "iou". For labels, "label_accuracy" and "iou" take the place of the last two. For tokens, only
  /// "loss", "accuracy" and "perplexity". Then those of `Training::metrics`.
  std::map<std::string, double> metrics;
  /// By class or label; empty for values and tokens.
  std::vector<ClassScores> per_class;
  Task task = Task::values;
  /// Whether a sample has several rows of classes or labels, as a mask has.
  bool is_per_pixel = false;
};

/// From totals as `ops::AccumulateMetrics` leaves them, and perhaps the count of top-5 hits behind
/// them. Macro means follow scikit-learn: they cover the classes that occur as a target or a
/// prediction, and 0 / 0 counts as 0. Youden's index covers those that occur as a target, and is 0
/// for just one.
Scores scores_from(std::span<const double> totals, bool has_classes, bool is_per_pixel = false);
/// From the same, but that the counts are by label, and behind them is that of the rows with every
/// label right. As in scikit-learn, macro means cover all labels.
Scores label_scores_from(std::span<const double> totals);
/// For a language model. The perplexity is e to the power of the loss.
Scores token_scores_from(std::span<const double> totals);

}  // namespace millrace
