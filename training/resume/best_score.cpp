// Later epochs can be compared with the best only on the same validation set.

#include <cmath>

#include <fmt/format.h>

#include <millrace/base/notice.hpp>
#include <millrace/stages/run_state.hpp>
#include <millrace/training/eval/scoring.hpp>
#include <millrace/training/resume/run_changes.hpp>

namespace millrace::detail {

void score_best_again(Run::State& run, const About& about) {
  SavedModel& resumed = run.start.saved.value();
  const std::string& earlier = resumed.about.val_fingerprint;
  Json differs = about.val_fingerprint != earlier;
  run.group.share(differs);
  if (!differs.get<bool>()) return;
  // Without a fingerprint, as in older checkpoints, only the score can tell.
  const bool has_changed = !earlier.empty();
  RunState state = RunState::from_notes(resumed.state.notes);
  if (has_changed) state.best_accuracy.reset();
  state.to_notes(resumed.state.notes);
  if (!state.best || !state.best->metric.starts_with("val_")) {
    if (has_changed && run.group.leads()) notice("The validation set has changed.");
    return;
  }

  std::optional<SavedModel> best;
  if (run.group.leads()) best = load_checkpoint(run.folder.best(), about.app);
  run.group.share(best);
  best.value().about = about;
  TrainOptions options = inference_options(run.options);
  options.precision = run.options.precision;
  const Scores scores =
      score_saved_model(run, for_use(*best), {run.data.parts.held_out}, options).at(0);
  const std::string metric = state.best->metric;
  const double before = state.best->value;
  const std::string name = metric.substr(metric.starts_with("val_ema_") ? 8 : 4);
  const double now = scores.metrics.at(name == "acc" ? "accuracy" : name);
  if (!has_changed && std::abs(now - before) <= 1e-4 * std::abs(before)) return;

  const auto store = [&](ModelState& in) {
    RunState scored = RunState::from_notes(in.notes);
    scored.best.value().value = now;
    scored.best.value().samples = scores.samples;
    if (scores.metrics.contains("accuracy")) scored.best_accuracy = scores.metrics.at("accuracy");
    scored.to_notes(in.notes);
  };
  store(resumed.state);
  if (!run.group.leads()) return;
  store(best->state);
  best->state.notes["about"] = about.to_note();
  write_checkpoint(run.folder.best(), best->state);
  notice(fmt::format(
      "The validation set has changed, so the best epoch, {}, was scored again: its {} is {:.4g}, "
      "and was {:.4g}.",
      state.best->epoch, metric, now, before));
}

}  // namespace millrace::detail
