#include <algorithm>
#include <cmath>
#include <ranges>

#include <fmt/ranges.h>

#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/stages/detail/metric_tracker.hpp>

namespace millrace::detail {

MetricTracker::MetricTracker(const Training& training, bool has_classes, Monitor monitor)
    : training_(&training),
      has_classes_(has_classes),
      monitor_(std::move(monitor)),
      wants_less_(monitor_.metric.ends_with("loss") || monitor_.metric.ends_with("perplexity")) {
  if (training.initial) state_ = RunState::from_notes(training.initial->notes);
  // A run that judges no epoch hands the best on as it is.
  if (state_.best && !monitor_.metric.empty() && state_.best->metric != monitor_.metric) {
    state_.best.reset();
  }
  if (state_.position.samples > 0) epoch_["learning_rate"] = state_.learning_rate;
}

UpdateFigures MetricTracker::add_update(const Ticket& ticket, const ops::UpdateState& update,
                                        double learning_rate) {
  const bool scales_loss = training_->real == DType::f16;
  const bool overflowed = update.overflows_in_a_row > 0;
  if (scales_loss && update.overflows_in_a_row >= training_->loss_scaling.max_overflows) {
    throw Error(fmt::format(
        "the gradients overflowed {} steps in a row, down to a loss scale of {}; lower the "
        "learning rate, or use --precision bf16 (fp32 on a T4)",
        update.overflows_in_a_row, update.loss_scale));
  }
  if (!(scales_loss && overflowed) && (overflowed || !std::isfinite(update.loss_sum))) {
    if (ticket.position.steps == 1) {
      throw Error(fmt::format(
          "the first step's {} not finite, before any update; look for NaN or huge values in the "
          "data, an id outside an embedding or a gather, or a function outside its domain",
          std::isfinite(update.loss_sum) ? "gradients are" : "loss is"));
    }
    throw Error(
        fmt::format("training has diverged: the {} no longer finite at a learning rate of "
                    "{:g}; lower it with --lr",
                    std::isfinite(update.loss_sum) ? "gradients are" : "loss is", learning_rate));
  }

  // An epoch is over only with its marker.
  state_.position = {ticket.position.steps, state_.position.epochs,
                     state_.position.samples + ticket.samples};
  if (std::isfinite(update.loss_sum)) {
    state_.loss_sum += update.loss_sum;
    state_.count += update.count;
    state_.correct += update.correct;
  }
  epoch_["learning_rate"] = state_.learning_rate = learning_rate;
  const auto mean = [](double sum, double count) { return count > 0 ? sum / count : 0; };
  UpdateFigures figures{.loss = mean(update.loss_sum, update.count),
                        .learning_rate = learning_rate,
                        .skipped = update.skip != 0,
                        .targets = static_cast<std::int64_t>(update.count),
                        .running_loss = mean(state_.loss_sum, state_.count)};
  if (has_classes_) {
    figures.accuracy = mean(update.correct, update.count);
    figures.running_accuracy = mean(state_.correct, state_.count);
  }
  if (scales_loss || training_->clip_norm > 0) figures.gradient_norm = update.gradient_norm;
  if (scales_loss) figures.loss_scale = update.loss_scale;
  return figures;
}

void MetricTracker::add_scores(const std::string& name, const Scores& scores) {
  if (monitor_.metric.starts_with(name + "_")) monitored_samples_ = scores.samples;
  for (const auto& [metric, value] : scores.metrics) {
    epoch_[name + "_" + (metric == "accuracy" ? "acc" : metric)] = value;
  }
  for (const Metric& metric : training_->metrics) {
    if (monitor_.metric == name + "_" + metric.name) wants_less_ = metric.lower_is_better;
  }
}

void MetricTracker::add_marker(Step& marker) {
  state_.position = marker.ticket.position;
  if (!marker.ticket.ends_epoch) return;
  const bool has_trained = state_.count > 0;
  if (!has_trained && marker.ticket.epoch > 0 && marker.ticket.ending == Ending::finished) {
    throw Error(
        "training has diverged: no step of the last epoch had a finite loss; lower --lr, unless "
        "every target is ignored");
  }
  if (has_trained) {
    // An evaluation named "train" has filled these already, and is the better measure.
    epoch_.emplace("train_loss", state_.loss_sum / state_.count);
    if (has_classes_) epoch_.emplace("train_acc", state_.correct / state_.count);
  }
  state_.loss_sum = state_.count = state_.correct = 0;
  if (const auto accuracy = epoch_.find("val_acc"); accuracy != epoch_.end()) {
    state_.best_accuracy = std::max(state_.best_accuracy.value_or(0), accuracy->second);
    epoch_["best_val_acc"] = *state_.best_accuracy;
  }
  marker.epoch = std::exchange(epoch_, {});
  const bool is_rival = monitor_.judges_start && marker.ticket.epoch == 0 && !state_.best &&
                        marker.epoch.contains(monitor_.metric);
  if (!monitor_.metric.empty() && (has_trained || is_rival)) judge(marker);
}

void MetricTracker::judge(Step& marker) {
  const auto found = marker.epoch.find(monitor_.metric);
  if (found == marker.epoch.end()) {
    throw InputError(fmt::format("there is no metric '{}' to monitor, only {}", monitor_.metric,
                                 fmt::join(std::views::keys(marker.epoch), ", ")));
  }
  double value = found->second;
  bool is_average = static_cast<bool>(training_->average);
  const auto rival =
      marker.epoch.find(std::string(monitor_.metric).insert(monitor_.metric.find('_') + 1, "ema_"));
  if (rival != marker.epoch.end()) {
    is_average = !std::isfinite(value) || is_better(rival->second, value);
    if (is_average) value = rival->second;
  }
  std::optional<RunState::Best>& best = state_.best;
  // While files are missing, as in an outage, the bad samples leave another set to be scored.
  const auto is_much_less = [](std::int64_t some, std::int64_t all) {
    return some > 0 && 100 * some < 99 * all;
  };
  if (best && is_much_less(monitored_samples_, best->samples)) {
    return notice(fmt::format(
        "Epoch {} cannot be the best: it was scored on {} samples, and epoch {} on {}. If the "
        "others are gone for good, stop the run and resume it, which scores the best again.",
        marker.ticket.epoch, monitored_samples_, best->epoch, best->samples));
  }
  marker.is_best =
      std::isfinite(value) &&
      (!best || is_much_less(best->samples, monitored_samples_) || is_better(value, best->value));

  Ticket& ticket = marker.ticket;
  if (marker.is_best) {
    best = {monitor_.metric,    value,     ticket.position.steps, ticket.epoch, 0,
            monitored_samples_, is_average};
  } else if (best && ++best->epochs_since >= monitor_.patience && monitor_.patience > 0 &&
             ticket.ending != Ending::finished) {
    ticket.ending = Ending::stopped_early;
    ticket.saves = true;
  }
}

}  // namespace millrace::detail
