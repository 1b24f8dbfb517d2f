#include <cmath>
#include <utility>

#include <millrace/base/detail/json.hpp>
#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/stages/detail/curve_recorder.hpp>
#include <millrace/stages/run_state.hpp>

namespace millrace::detail {

void ThinnedSeries::add(double x, double amount, double weight) {
  if (!std::isfinite(amount)) return;
  if (weight > 0) latest_ = amount / weight;
  const auto merged = [](const Bin& first, const Bin& second) {
    return Bin{second[0], first[1] + second[1], first[2] + second[2]};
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
  for (const auto& [x, amount, weight] : bins_) {
    if (weight > 0) points.emplace_back(x, amount / weight);
  }
  return points;
}

std::vector<std::pair<double, double>> ThinnedSeries::points_to_latest() const {
  std::vector<std::pair<double, double>> all = points();
  if (latest_ && !all.empty()) all.back().second = *latest_;
  return all;
}

nlohmann::json ThinnedSeries::to_json() const {
  return {{"bins", bins_}, {"per_bin", per_bin_}, {"in_last_bin", in_last_bin_}};
}

ThinnedSeries ThinnedSeries::from_json(const nlohmann::json& json, double last_x) {
  ThinnedSeries series;
  json.at("bins").get_to(series.bins_);
  if (series.bins_.empty()) return series;
  json.at("per_bin").get_to(series.per_bin_);
  json.at("in_last_bin").get_to(series.in_last_bin_);
  if (series.bins_.size() > most_bins || series.bins_.back()[0] > last_x ||
      series.in_last_bin_ < 1 || series.in_last_bin_ > series.per_bin_ ||
      static_cast<double>(series.per_bin_) > last_x) {
    throw InputError("they do not fit the run");
  }
  return series;
}

CurveRecorder::CurveRecorder(bool counts_tokens, const std::map<std::string, std::string>& notes)
    : counts_tokens_(counts_tokens) {
  const auto steps = static_cast<double>(RunState::from_notes(notes).position.steps);
  if (steps == 0 || !notes.contains("curves")) return;
  try {
    const nlohmann::json curves = parse_json(notes.at("curves"));
    for (const auto& [name, json] : curves.items()) {
      series_[name] = ThinnedSeries::from_json(json, steps);
    }
  } catch (const std::exception& error) {
    series_.clear();
    notice(std::string("The checkpoint's curves are damaged, and start anew: ") + error.what());
  }
}

void CurveRecorder::to_notes(std::map<std::string, std::string>& notes) const {
  auto json = nlohmann::json::object();
  for (const auto& [name, series] : series_) json[name] = series.to_json();
  notes["curves"] = json.dump();
}

double CurveRecorder::amount_of(const Pace& pace) const {
  return static_cast<double>(counts_tokens_ ? pace.training_targets : pace.training_samples);
}

void CurveRecorder::add(const Step& step) {
  const auto x = static_cast<double>(step.ticket.position.steps);
  for (const char* name : {"val_loss", "val_acc", "val_ema_loss", "val_ema_acc"}) {
    if (step.epoch.contains(name)) series_[name].add(x, step.epoch.at(name));
  }
  if (!step.update) return;
  const auto targets = static_cast<double>(step.update->targets);
  series_["train_loss"].add(x, step.update->loss * targets, targets);
  if (step.update->accuracy) series_["train_acc"].add(x, *step.update->accuracy * targets, targets);
  series_["learning_rate"].add(x, step.update->learning_rate);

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
  const auto add_curve = [&](const char* chart, const std::string& name, const auto& points) {
    if (!points.empty()) report.curves.push_back({chart, name, "step", points});
  };
  for (const auto& [chart, suffix] : {std::pair{"loss", "_loss"}, {"accuracy", "_acc"}}) {
    for (const std::string set : {"train", "val", "val_ema"}) {
      if (report.is_simulated || !series_.contains(set + suffix)) continue;
      add_curve(chart, set, series_.at(set + suffix).points());
    }
  }
  if (series_.contains("learning_rate"))
    add_curve(learning_rate_chart, "", series_.at("learning_rate").points_to_latest());
  add_curve(rate_chart, report.unit + "/s", rate_.points());
}

}  // namespace millrace::detail
