#include <cmath>

#include <millrace/devices/ops.hpp>
#include <millrace/models/scores.hpp>

namespace millrace {
namespace {

double share(double part, double whole) {
  return whole > 0 ? part / whole : 0;
}

/// Fills `per_class` from three runs of counts, and takes the macro means.
void score_classes(std::span<const double> counts, Scores& scores) {
  const std::size_t classes = counts.size() / 3;
  const bool has_labels = scores.task == Task::labels;
  double present = 0;
  double targeted = 0;
  std::map<std::string, double> sums;
  for (std::size_t i = 0; i < classes; ++i) {
    const ClassScores one{.samples = std::llround(counts[(2 * classes) + i]),
                          .predicted = std::llround(counts[classes + i]),
                          .correct = std::llround(counts[i])};
    scores.per_class.push_back(one);
    present += has_labels || one.predicted + one.samples > 0 ? 1 : 0;
    targeted += one.samples > 0 ? 1 : 0;
    sums["precision"] += one.precision();
    sums["recall"] += one.recall();
    sums["f1"] += one.f1();
    if (has_labels || scores.is_per_pixel) sums["iou"] += one.iou();
  }
  for (const auto& [name, sum] : sums) scores.metrics[name] = share(sum, present);
  if (!has_labels) scores.metrics["youden"] = share(sums["recall"] - 1, targeted - 1);
}

}  // namespace

double ClassScores::precision() const {
  return share(static_cast<double>(correct), static_cast<double>(predicted));
}

double ClassScores::recall() const {
  return share(static_cast<double>(correct), static_cast<double>(samples));
}

double ClassScores::f1() const {
  return share(2 * static_cast<double>(correct), static_cast<double>(predicted + samples));
}

double ClassScores::iou() const {
  return share(static_cast<double>(correct), static_cast<double>(predicted + samples - correct));
}

Scores scores_from(std::span<const double> totals, bool has_classes, bool is_per_pixel) {
  using ops::AccumulateMetrics;
  const double count = totals[AccumulateMetrics::count];
  Scores scores{static_cast<std::int64_t>(count),
                {{"loss", share(totals[AccumulateMetrics::loss_sum], count)}}};
  if (!has_classes) return scores;
  scores.task = Task::classes;
  scores.is_per_pixel = is_per_pixel;
  scores.metrics["accuracy"] = share(totals[AccumulateMetrics::correct], count);

  const auto counts = totals.subspan(AccumulateMetrics::per_class);
  if (counts.empty()) return scores;
  if (counts.size() % 3 > 0) scores.metrics["top5"] = share(counts.back(), count);
  score_classes(counts, scores);
  // With one label a sample, each miss is both a false positive and a false negative.
  scores.metrics["micro_f1"] = scores.metrics["accuracy"];
  return scores;
}

Scores label_scores_from(std::span<const double> totals) {
  Scores scores = scores_from(totals, false);
  scores.task = Task::labels;
  score_classes(totals.subspan(ops::AccumulateMetrics::per_class), scores);
  ClassScores all;
  for (const ClassScores& one : scores.per_class) {
    all = {all.samples + one.samples, all.predicted + one.predicted, all.correct + one.correct};
  }
  const auto rows = static_cast<double>(scores.samples);
  const double decisions = rows * static_cast<double>(scores.per_class.size());
  const auto wrong = static_cast<double>(all.samples + all.predicted - (2 * all.correct));
  scores.metrics["accuracy"] = share(totals.back(), rows);
  scores.metrics["label_accuracy"] = share(decisions - wrong, decisions);
  scores.metrics["micro_f1"] = all.f1();
  return scores;
}

Scores token_scores_from(std::span<const double> totals) {
  Scores scores = scores_from(totals.first(ops::AccumulateMetrics::per_class), true);
  scores.metrics["perplexity"] = std::exp(scores.metrics["loss"]);
  return scores;
}

}  // namespace millrace
