#include <cmath>
#include <utility>

#include <millrace/stages/detail/curve_recorder.hpp>

namespace millrace::detail {

void ThinnedSeries::add(double x, double amount, double weight) {
  constexpr std::size_t most_bins = 512;
  if (!std::isfinite(amount)) return;
  const auto merged = [](const Bin& first, const Bin& second) {
    return Bin{second.x, first.amount + second.amount, first.weight + second.weight};
  };
  if (in_last_bin_++ < per_bin_) {
    bins_.back() = merged(bins_.back(), {x, amount, weight});
    return;
  }
  if (bins_.size() == most_bins) {
    for (std::size_t i = 0; i < most_bins / 2; ++i)
      bins_[i] = merged(bins_[2 * i], bins_[(2 * i) + 1]);
    bins_.resize(most_bins / 2);
    per_bin_ *= 2;
  }
  bins_.push_back({x, amount, weight});
  in_last_bin_ = 1;
}

std::vector<std::pair<double, double>> ThinnedSeries::points() const {
  std::vector<std::pair<double, double>> points;
  for (const Bin& bin : bins_) {
    if (bin.weight > 0) points.emplace_back(bin.x, bin.amount / bin.weight);
  }
  return points;
}

double CurveRecorder::amount_of(const Pace& pace) const {
  return static_cast<double>(counts_tokens_ ? pace.training_targets : pace.training_samples);
}

void CurveRecorder::add(const Step& step) {
  const auto x = static_cast<double>(step.ticket.position.steps);
  if (step.ticket.ends_epoch) {
    if (step.epoch.contains("val_loss")) val_loss_.add(x, step.epoch.at("val_loss"));
    if (step.epoch.contains("val_acc")) val_accuracy_.add(x, step.epoch.at("val_acc"));
  }
  if (!step.update) return;
  const auto targets = static_cast<double>(step.update->targets);
  loss_.add(x, step.update->loss * targets, targets);
  if (step.update->accuracy) accuracy_.add(x, *step.update->accuracy * targets, targets);

  const Pace& pace = step.pace;
  if (std::exchange(steps_, pace.steps) >= pace.steps) {  // the warm-up has ended
    rate_ = {};
    amount_ = seconds_ = 0;
  }
  rate_.add(x, amount_of(pace) - amount_, pace.training_seconds - seconds_);
  amount_ = amount_of(pace);
  seconds_ = pace.training_seconds;
}

void CurveRecorder::report(const Pace& pace, GraphReport& report) const {
  if (pace.training_samples > 0 && pace.training_seconds > 0) {
    report.rate = amount_of(pace) / pace.training_seconds;
    report.unit = counts_tokens_ ? "tokens" : "samples";
  }
  const auto add_curve = [&](const char* chart, const std::string& name, const ThinnedSeries& all) {
    Curve curve{chart, name, "step", all.points()};
    if (!curve.points.empty()) report.curves.push_back(std::move(curve));
  };
  add_curve("rate", report.unit + "/s", rate_);
  if (report.is_simulated) return;
  add_curve("loss", "train", loss_);
  add_curve("loss", "val", val_loss_);
  add_curve("accuracy", "train", accuracy_);
  add_curve("accuracy", "val", val_accuracy_);
}

}  // namespace millrace::detail
