#include <format>

#include <millrace/apps/detail/announcements.hpp>
#include <millrace/apps/detail/extensions.hpp>
#include <millrace/apps/detail/finetune.hpp>
#include <millrace/apps/detail/folder_name.hpp>
#include <millrace/apps/detail/hang_guard.hpp>
#include <millrace/apps/detail/monitor_choice.hpp>
#include <millrace/apps/detail/option_checks.hpp>
#include <millrace/apps/detail/plugin_need.hpp>
#include <millrace/apps/detail/resume.hpp>
#include <millrace/apps/detail/run_changes.hpp>
#include <millrace/apps/detail/run_report.hpp>
#include <millrace/apps/detail/run_summary.hpp>
#include <millrace/apps/detail/scoring.hpp>
#include <millrace/apps/detail/settings.hpp>
#include <millrace/apps/detail/team.hpp>
#include <millrace/apps/detail/tuning.hpp>
#include <millrace/apps/train.hpp>
#include <millrace/devices/error.hpp>
#include <millrace/stages/checkpoint.hpp>
#include <millrace/stages/metrics.hpp>
#include <millrace/stages/progress.hpp>
#include <millrace/stages/run_state.hpp>

namespace millrace {
namespace {

namespace fs = std::filesystem;

/// The app's stages, then the two sinks. Ranks other than 0 only follow the steps.
Graph training_graph(const detail::App& app, detail::Job job, const RunFolder& folder,
                     MetricsOptions metrics, CheckpointOptions checkpoints) {
  const TrainOptions options = job.options;
  const bool leads = detail::Team(job.devices[0]->remote().ranks).leads();
  Graph graph;
  const Flow<Step> steps = app.wire(graph, std::move(job));
  if (!leads) {
    const auto follow = [on_step = metrics.on_step](const Step& step, const Async<>& done) {
      on_step(step);
      done.finish();
    };
    steps.sink("follow", follow, Metrics::options());
    return graph;
  }
  steps.sink("metrics", Metrics(folder.path(), std::move(metrics)));
  steps.sink("checkpoint", Checkpoint(folder.path(), std::move(checkpoints)));
  detail::call_extensions(options, &Extension::sinks, graph, options);
  return graph;
}

class Run {
 public:
  /// Checks and loads everything, and writes nothing.
  explicit Run(const TrainOptions& given)
      : app_(&detail::find_app(given.app)),
        devices_(detail::open_devices_to_train(given, team_.ranks())),
        folder_(given.out.empty() ? detail::new_folder_name(given.app) : fs::path(given.out)) {
    run_.options = detail::with_absolute_paths(given);
    run_.options.out = fs::absolute(folder_.path()).string();
    if (team_.leads()) {
      if (fs::exists(folder_.path())) lock_ = folder_.lock();
      start_ = detail::find_start(run_.options, folder_);
    }
    team_.share(start_);
    const detail::Json saved = start_.saved ? start_.saved->about.model : detail::Json();
    if (start_.resumes) run_.options.reading = start_.saved->about.reading;
    detail::keep_batch_size(run_.options, start_);
    if (run_.options.recipe == detail::finetune_recipe && !start_.saved) {
      throw InputError("--recipe finetune needs weights to start from; name them with --init");
    }
    run_ = {team_, run_.options, devices_, saved};
    if (run_.data.warning.empty()) run_.data.warning = detail::leak_warning(run_, start_);
    monitor_ = detail::monitor_for(run_.options, run_.data.model, run_.parts.held_out != nullptr);
    monitor_.judges_start = run_.options.recipe == detail::finetune_recipe;
    bad_samples_ = detail::bad_samples_for(
        run_.options.source, run_.data.train->size() + (run_.data.val ? run_.data.val->size() : 0));
    bad_samples_.count_over(team_.ranks());
    if (start_.resumes) {
      detail::check_same_run(*start_.saved, about());
      bad_samples_.remember(start_.saved->state.notes);
    } else if (start_.saved) {
      detail::SavedModel& from = *start_.saved;
      detail::expect_plugin(from, run_.options.plugins, run_.options.extensions);
      from.state = {app_->start_from(from, run_.data.model, run_.options.seed, import_report_)};
    }
    const Position position = resumed().position;
    if (const std::int64_t epoch = position.epochs + (position.samples > 0 ? 1 : 0);
        run_.options.epochs < epoch) {
      throw InputError(std::format("--epochs is {}, but the run has reached epoch {}",
                                   run_.options.epochs, epoch));
    }
    // The model checks the patterns and the weights, and the graph what plug-ins did to it.
    const Graph graph = training_graph(*app_, job(), folder_, {}, {});
    graph.check();
    limits_ = detail::check_tuning(graph, run_.options, run_options());
  }

  Summary run() {
    if (team_.leads()) open_folder();
    team_.share_notes(start_);

    Summary summary{.app = run_.options.app,
                    .data = run_.data.source,
                    .warning = run_.data.warning,
                    .folder = folder_.path(),
                    .dataset = run_.description()};
    guard_.emplace(run_options(), team_.leads() ? std::optional(folder_) : std::nullopt, summary);
    try {
      prepare();
      train(summary);
      if (!run_.options.no_eval && summary.status != Status::interrupted) evaluate(summary);
      summary.skipped = bad_samples_.causes();
    } catch (const std::exception& error) {
      guard_->limit_the_end(std::current_exception());
      team_.tell_cause(error.what(), std::current_exception());
      summary.skipped = bad_samples_.causes();
      summary.status = Status::failed;
      summary.error = error.what();
      if (team_.leads()) record_failure(summary);
      throw;
    }
    if (team_.leads()) record_end(summary);
    return summary;
  }

 private:
  RunOptions run_options() const {
    return team_.share_of_host(detail::run_options_for(run_.options));
  }

  void open_folder() {
    if (!lock_) lock_ = folder_.lock();
    detail::ready_folder(folder_, start_,
                         run_.options.no_eval ? run_.options.monitor : monitor_.metric);
    write_text_file(folder_.config(), to_toml(run_.options));
    detail::announce_run(run_, devices_, monitor_);
    notice(limits_);
    detail::announce_start(start_, run_.options, import_report_);
  }

  void record_failure(const Summary& summary) const {
    detail::write_summary_of_failure(folder_, summary);
    if (summary.steps > resumed().position.steps) {
      detail::write_run_report(summary, run_.options, resumed().position.steps);
    }
  }

  void record_end(const Summary& summary) const {
    // A run that had nothing left to do keeps the figures of the one that did the work.
    if (summary.steps != resumed().position.steps ||
        !detail::records_the_same_end(folder_, summary)) {
      write_text_file(folder_.summary(), to_json(summary));
      detail::write_run_report(summary, run_.options, resumed().position.steps);
    }
  }

  detail::About about() const {
    detail::About about{run_.options.app,      run_.options.recipe, run_.data.source,
                        run_.data.fingerprint, run_.options.seed,   run_.options.val_split,
                        run_.data.model};
    about.keep_reading(run_.options);
    about.needs_plugin = needs_plugin_;
    about.trained = run_.trained.value_or(detail::TrainedSamples());
    about.val_check = run_.val_check;
    about.test_check = run_.test_check;
    return about;
  }

  /// The passes over a few samples that come before the first step.
  void prepare() {
    needs_plugin_ =
        detail::extensions_change_outputs(run_, team_, devices_, bad_samples_, guarded());
    if (start_.resumes || !start_.saved || !detail::fits_head(run_.options, needs_plugin_)) return;
    detail::fit_head(start_.saved->state.weights, run_, team_, devices_, bad_samples_, guarded());
    team_.share(start_.saved);
  }

  RunOptions guarded() const {
    return {.timeout = guard_->run_options().timeout, .on_hang = guard_->run_options().on_hang};
  }

  RunState resumed() const {
    return start_.resumes ? RunState::from_notes(start_.saved->state.notes) : RunState{};
  }

  detail::Job job() const {
    const RunState state = resumed();
    SamplerOptions sampling = run_.sampling(devices_);
    sampling.start = state.position;
    // A user's stage may have a state, or hold batches back.
    const bool is_plain = !detail::has_extensions(run_.options);
    sampling.interrupts_evaluation = is_plain;
    detail::add_evaluations(run_.options, run_.parts, sampling);
    sampling.evaluates_first = app_->is_for_photos() && !sampling.evaluations.empty();
    if (state.best && state.best->metric == monitor_.metric && monitor_.patience > 0 &&
        state.best->epochs_since >= monitor_.patience) {
      sampling.max_steps = state.position.steps;
    }
    Training training = detail::training_for(run_.options);
    if (start_.saved) training.initial = start_.saved->state;
    return {run_.data.model,
            Sampler(run_.parts.kept->size(), sampling),
            {run_.parts.kept, run_.parts.held_out},
            devices_,
            std::move(training),
            monitor_,
            run_.options,
            bad_samples_,
            is_plain ? RunAhead(static_cast<int>(devices_.size())) : RunAhead()};
  }

  void train(Summary& summary) {
    ProgressDisplay display(detail::device_names(devices_));
    if (app_->is_for_text()) display.report_every(50);
    Step last{.ticket = {.position = resumed().position}};
    guard_->note(last.ticket.position);
    const auto keep_last = [&](const Step& step) {
      last.ticket = step.ticket;
      last.pace = step.pace;
      guard_->note(step.ticket.position);
    };
    // An extension may replace `metrics`, which otherwise does this on the side.
    const bool is_extended = detail::has_extensions(run_.options);
    const auto on_step = [&](const Step& step) {
      if (team_.leads()) display(step);
      if (!is_extended) keep_last(step);
    };
    start_.notes.insert({{"about", about().to_note()},
                         {"config", to_toml(run_.options)},
                         {"origin", start_.origin}});
    CheckpointOptions checkpoints = detail::checkpoints_for(run_.options);
    checkpoints.notes = start_.notes;
    checkpoints.bad_samples = bad_samples_;
    Graph graph = training_graph(*app_, job(), folder_,
                                 {.start = last.ticket.position, .on_step = on_step}, checkpoints);
    if (is_extended) {
      // It takes no worker thread, all of which may be stuck.
      graph.output_of<Step>("readback").sink("summary", [&](const Step& step, const Async<>& done) {
        keep_last(step);
        done.finish();
      });
    }
    std::exception_ptr failure;
    try {
      detail::run_graph(graph, guard_->run_options(), detail::cure_for_training_memory);
    } catch (...) {
      failure = std::current_exception();
    }
    display.clear();
    detail::fill_summary(last, graph.report(), devices_, summary);
    if (failure) std::rethrow_exception(failure);
    team_.expect_ending(last.ticket);
    bad_samples_.finish_counting();
    summary.report = team_.report_of_all(std::move(summary.report));
  }

  // From the disk and in fp32, so that the figures are those that `eval` gives for this folder.
  void evaluate(Summary& summary) const {
    const DatasetPtr unseen = run_.tests_on_validation() ? nullptr : run_.test;
    std::vector<DatasetPtr> sets{run_.parts.held_out, unseen};
    if (sets[0] == sets[1]) sets.pop_back();
    std::erase(sets, nullptr);
    std::optional<detail::SavedModel> saved;
    if (team_.leads() && !sets.empty() && !folder_.checkpoints().empty()) {
      saved = detail::load_saved_model(folder_.path().string(), run_.options.app);
      saved->state.optimizer.reset();
    }
    team_.share(saved);
    if (!saved) return;
    const auto scores = detail::score_saved_model(*saved, sets,
                                                  {.threads = run_.options.threads,
                                                   .batch_size = run_.options.eval_batch_size,
                                                   .plugins = run_.options.plugins,
                                                   .extensions = run_.options.extensions},
                                                  devices_, bad_samples_, guarded());
    summary.evaluated = saved->file.lexically_relative(folder_.path()).string();
    if (run_.parts.held_out) summary.val = detail::results_of(scores.front(), saved->about, "val");
    if (unseen) summary.test = detail::results_of(scores.back(), saved->about, "test");
  }

  std::optional<detail::HangGuard> guard_;  // first, to outlast the devices
  detail::Team team_ = detail::Team::launched();
  const detail::App* app_;
  Devices devices_;
  detail::RunData run_;
  RunFolder folder_;
  Monitor monitor_;
  std::shared_ptr<void> lock_;
  detail::Start start_;
  BadSamples bad_samples_;
  std::string import_report_, limits_;
  bool needs_plugin_ = false;
};

}  // namespace

Summary train(const TrainOptions& options) {
  detail::check_options(options);
  detail::refuse_simulated(options.devices);
  return Run(options).run();
}

Graph sketch_graph(const TrainOptions& given) {
  const detail::App& app = detail::find_app(given.app);
  detail::check_options(given);
  const Devices devices = detail::open_devices_for(given);
  const TrainOptions options = detail::resolved(given, devices, {});
  const detail::Data data = app.placeholder(options);
  const Sampler sampler(options.batch_size.value_or(1), detail::sampling_for(options, devices));
  return training_graph(
      app, {data.model, sampler, {}, devices, detail::training_for(options), {}, options},
      RunFolder(options.out), {}, {});
}

}  // namespace millrace
