#include <cmath>

#include <fmt/format.h>

#include <millrace/base/notice.hpp>
#include <millrace/stages/run_state.hpp>
#include <millrace/training/detail/best_score.hpp>
#include <millrace/training/detail/scoring.hpp>

namespace millrace::detail {

void score_best_again(SavedModel& resumed, const About& about, const RunFolder& folder,
                      const RunData& run, const Team& team, const Devices& devices,
                      const BadSamples& bad_samples, const RunOptions& running) {
  const std::string& earlier = resumed.about.val_fingerprint;
  Json differs = about.val_fingerprint != earlier;
  team.share(differs);
  if (!differs.get<bool>()) return;
  // Without a fingerprint, as in older checkpoints, only the score can tell.
  const bool has_changed = !earlier.empty();
  RunState state = RunState::from_notes(resumed.state.notes);
  if (has_changed) state.best_accuracy.reset();
  state.to_notes(resumed.state.notes);
  if (!state.best || !state.best->metric.starts_with("val_")) {
    if (has_changed && team.leads()) notice("The validation set has changed.");
    return;
  }

  std::optional<SavedModel> best;
  if (team.leads()) best = load_checkpoint(folder.best(), about.app);
  team.share(best);
  best.value().about = about;
  const TrainOptions& options = run.options;
  const Scores scores = score_saved_model(*best, {run.parts.held_out},
                                          {.threads = options.threads,
                                           .precision = options.precision,
                                           .batch_size = options.eval_batch_size,
                                           .plugins = options.plugins,
                                           .extensions = options.extensions},
                                          devices, bad_samples, running)
                            .at(0);
  const std::string metric = state.best->metric;
  const double before = state.best->value;
  const double now = scores.metrics.at(metric == "val_acc" ? "accuracy" : metric.substr(4));
  if (!has_changed && std::abs(now - before) <= 1e-4 * std::abs(before)) return;

  const auto store = [&](ModelState& in) {
    RunState scored = RunState::from_notes(in.notes);
    scored.best.value().value = now;
    scored.best.value().samples = scores.samples;
    if (scores.metrics.contains("accuracy")) scored.best_accuracy = scores.metrics.at("accuracy");
    scored.to_notes(in.notes);
  };
  store(resumed.state);
  if (!team.leads()) return;
  store(best->state);
  best->state.notes["about"] = about.to_note();
  write_checkpoint(folder.best(), best->state);
  notice(fmt::format(
      "The validation set has changed, so the best epoch, {}, was scored again: its {} is {:.4g}, "
      "and was {:.4g}.",
      state.best->epoch, metric, now, before));
}

}  // namespace millrace::detail
