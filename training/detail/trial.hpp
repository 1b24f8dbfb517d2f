#pragma once

#include <millrace/training/detail/app.hpp>
#include <millrace/training/detail/extensions.hpp>
#include <millrace/training/detail/monitor_choice.hpp>
#include <millrace/training/detail/option_checks.hpp>
#include <millrace/training/detail/run_data.hpp>
#include <millrace/training/detail/saved_model.hpp>
#include <millrace/training/detail/settings.hpp>
#include <millrace/training/detail/team.hpp>

namespace millrace::detail {

/// The data and devices of a training run, for a look at it. Unless it is whole, its job evaluates
/// and saves nothing.
struct Trial : RunData {
  explicit Trial(TrainOptions given, bool whole = false, const Team& team = Team())
      : app(&find_app(given.app)), is_whole(whole) {
    if (!is_whole) given.no_eval = true;
    given.patience = 0;
    check_options(given);
    devices = open_devices_for(given, team.ranks());
    Json saved;
    if (team.leads() && (app->is_for_text() || given.recipe == app->recipe_for_init()) &&
        !given.init.empty()) {
      saved = load_saved_model(given.init, given.app).about.model;
    }
    team.share(saved);
    static_cast<RunData&>(*this) = {team, with_absolute_paths(std::move(given)), devices, saved};
  }

  /// The run's own, but with as many epochs as its steps take.
  SamplerOptions endless_sampling() const {
    SamplerOptions sampling = RunData::sampling(devices);
    sampling.epochs = 1'000'000'000;
    add_evaluations(options, parts, sampling);
    if (is_whole) return sampling;
    sampling.saves_each_epoch = false;
    sampling.save_every_steps = 0;
    sampling.save_every_time = {};
    return sampling;
  }

  Job job(const SamplerOptions& sampling) const {
    return {.model = data.model,
            .sampler = Sampler(parts.kept->size(), sampling),
            .datasets = {parts.kept, parts.held_out},
            .devices = devices,
            .training = training_for(options),
            .monitor =
                is_whole ? monitor_for(options, data.model, parts.held_out != nullptr) : Monitor{},
            .options = options,
            .bad_samples = bad_samples_for(options.source, parts.kept->size())};
  }

  const App* app;
  bool is_whole;
  Devices devices;
};

}  // namespace millrace::detail
