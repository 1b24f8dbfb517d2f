#include <cmath>

#include <millrace/devices/ops.hpp>
#include <millrace/models/scores.hpp>

namespace millrace {
namespace {

double share(double part, double whole) {
  return whole > 0 ? part / whole : 0;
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

Scores scores_from(std::span<const double> totals, bool has_classes) {
  using ops::AccumulateMetrics;
  const double count = totals[AccumulateMetrics::count];
  Scores scores{static_cast<std::int64_t>(count),
                {{"loss", share(totals[AccumulateMetrics::loss_sum], count)}}};
  if (has_classes) scores.metrics["accuracy"] = share(totals[AccumulateMetrics::correct], count);

  const auto counts = totals.subspan(AccumulateMetrics::per_class);
  const std::size_t classes = counts.size() / 3;
  if (classes == 0) return scores;
  if (counts.size() > 3 * classes) scores.metrics["top5"] = share(counts.back(), count);
  double present = 0;
  double targeted = 0;
  std::map<std::string, double> sums;
  for (std::size_t i = 0; i < classes; ++i) {
    const ClassScores one{.samples = std::llround(counts[(2 * classes) + i]),
                          .predicted = std::llround(counts[classes + i]),
                          .correct = std::llround(counts[i])};
    scores.per_class.push_back(one);
    present += one.predicted + one.samples > 0 ? 1 : 0;
    targeted += one.samples > 0 ? 1 : 0;
    sums["precision"] += one.precision();
    sums["recall"] += one.recall();
    sums["f1"] += one.f1();
  }
  for (const auto& [name, sum] : sums) scores.metrics[name] = share(sum, present);
  // With one label a sample, each miss is both a false positive and a false negative.
  scores.metrics["micro_f1"] = scores.metrics["accuracy"];
  scores.metrics["youden"] = share(sums["recall"] - 1, targeted - 1);
  return scores;
}

Scores token_scores_from(std::span<const double> totals) {
  Scores scores = scores_from(totals.first(ops::AccumulateMetrics::per_class), true);
  scores.metrics["perplexity"] = std::exp(scores.metrics["loss"]);
  return scores;
}

}  // namespace millrace
