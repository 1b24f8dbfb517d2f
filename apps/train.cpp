#include <fmt/format.h>

#include <millrace/apps/train.hpp>
#include <millrace/base/atomic_file.hpp>
#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/stages/detail/last_checkpoint.hpp>
#include <millrace/stages/progress.hpp>
#include <millrace/stages/run_state.hpp>
#include <millrace/training/detail/announcements.hpp>
#include <millrace/training/detail/best_score.hpp>
#include <millrace/training/detail/extensions.hpp>
#include <millrace/training/detail/folder_name.hpp>
#include <millrace/training/detail/hang_guard.hpp>
#include <millrace/training/detail/monitor_choice.hpp>
#include <millrace/training/detail/option_checks.hpp>
#include <millrace/training/detail/plugin_need.hpp>
#include <millrace/training/detail/resume.hpp>
#include <millrace/training/detail/run_changes.hpp>
#include <millrace/training/detail/run_record.hpp>
#include <millrace/training/detail/run_report.hpp>
#include <millrace/training/detail/run_summary.hpp>
#include <millrace/training/detail/scoring.hpp>
#include <millrace/training/detail/settings.hpp>
#include <millrace/training/detail/team.hpp>
#include <millrace/training/detail/training_graph.hpp>
#include <millrace/training/detail/tuning.hpp>
#include <millrace/training/images/finetune.hpp>

namespace millrace {
namespace {

namespace fs = std::filesystem;

class Run {
 public:
  /// Checks and loads everything, and writes nothing.
  explicit Run(const TrainOptions& given)
      : app_(&detail::find_app(given.app)),
        devices_(detail::open_devices_to_train(given, team_.ranks())),
        folder_(given.out) {
    run_.options = detail::with_absolute_paths(given);
    if (!given.out.empty()) run_.options.out = fs::absolute(given.out).string();
    if (team_.leads()) find_start();
    team_.share(start_);
    const detail::Json saved = start_.saved ? start_.saved->about.model : detail::Json();
    if (start_.resumes) {
      run_.options.reading = start_.saved->about.reading;
      run_.options.source.manifest = start_.saved->about.manifest;
    }
    detail::keep_batch_size(run_.options, start_);
    if (run_.options.recipe == detail::finetune_recipe && !start_.saved) {
      throw InputError("--recipe finetune needs weights to start from; name them with --init");
    }
    run_ = {team_, run_.options, devices_, saved};
    if (run_.data.warning.empty()) run_.data.warning = detail::leak_warning(run_, start_);
    monitor_ = detail::monitor_for(run_.options, run_.data.model, run_.parts.held_out != nullptr);
    monitor_.judges_start = run_.options.recipe == detail::finetune_recipe;
    bad_samples_ = detail::bad_samples_for(run_.options.source, run_.samples());
    bad_samples_.count_over(team_.ranks());
    if (start_.resumes) {
      check_resumption();
    } else if (start_.saved) {
      detail::SavedModel& from = *start_.saved;
      detail::expect_plugin(from, run_.options.plugins, run_.options.extensions);
      from.state = {app_->start_from(from, run_.data.model, run_.options.seed, import_report_)};
    }
    const Position position = resumed().position;
    if (const std::int64_t epoch = position.epochs + (position.samples > 0 ? 1 : 0);
        run_.options.epochs < epoch) {
      throw InputError(fmt::format("--epochs is {}, but the run has reached epoch {}",
                                   run_.options.epochs, epoch));
    }
    if (!why_idle_.empty()) detail::refuse_idle_options(*start_.saved, run_.options, why_idle_);
    // The model checks the patterns and the weights, and the graph what plug-ins did to it.
    const Graph graph = detail::training_graph(*app_, job(), folder_, {}, {});
    graph.check();
    limits_ = detail::check_tuning(graph, run_.options, run_options());
  }

  Summary run() {
    detail::Json is_rerun = team_.leads() && has_nothing_to_do();
    team_.share(is_rerun);
    if (is_rerun.get<bool>()) return report_again();
    about_ = run_.about(start_.resumes ? &start_.saved->about : nullptr);
    // A resumed run has a record, which it must not leave as "running" for a signal.
    if (start_.resumes && run_.options.on_ready) run_.options.on_ready();
    open_folder();

    Summary summary = first_summary();
    guard_.emplace(run_options(), team_.leads() ? std::optional(folder_) : std::nullopt, summary);
    try {
      prepare();
      if (!start_.resumes && run_.options.on_ready) run_.options.on_ready();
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
    if (!team_.leads()) return summary;
    summary.is_stored = summary.status != Status::interrupted ||
                        !record_.has_ended_at(summary.steps) || !takes_start_back(summary);
    if (summary.is_stored) {
      write_text_file(folder_.summary(), to_json(summary));
      detail::write_run_report(summary, run_.options);
    }
    return summary;
  }

 private:
  RunOptions run_options() const {
    return team_.share_of_host(detail::run_options_for(run_.options));
  }

  void find_start() {
    if (fs::exists(folder_.path())) {
      lock_ = folder_.lock();
      record_ = detail::RunRecord(folder_);
    }
    start_ = detail::find_start(run_.options, folder_);
    if (start_.resumes) detail::refuse_ignored_start(start_, run_.options);
  }

  void check_resumption() {
    const detail::SavedModel& saved = *start_.saved;
    bad_samples_.remember(saved.state.notes);
    detail::Json faults = record_.faults();
    team_.share(faults);
    for (const std::string& cause : bad_samples_.causes()) faults.push_back(cause);
    detail::check_same_run(saved, run_, faults.get<std::vector<std::string>>());
    bad_samples_.pass_over(run_.data.listing.changes.gone_paths());
    why_idle_ = detail::why_no_step_is_left(saved, run_);
  }

  bool is_latest() const {
    const auto all = folder_.checkpoints();
    const std::int64_t steps = resumed().position.steps;
    return !folder_.path().empty() && start_.damaged.empty() &&
           (all.empty() ? record_.has_ended_at(steps) : all.rbegin()->first <= steps);
  }

  /// Whether no step is left, and the folder lacks nothing that this start would add.
  bool has_nothing_to_do() const {
    if (why_idle_.empty() || !is_latest()) return false;
    const Position position = resumed().position;
    if (position.samples == run_.parts.kept->size()) return false;  // an evaluation is owed
    return record_.has_ended_at(position.steps) ||
           (position.epochs < run_.options.epochs &&
            !detail::is_out_of_patience(resumed(), run_.options));
  }

  Summary first_summary() const {
    return {.earlier_errors = start_.resumes ? record_.errors() : std::vector<std::string>{},
            .app = run_.options.app,
            .data = run_.data.source,
            .warning = run_.data.warning,
            .folder = folder_.path(),
            .steps = resumed().position.steps,
            .epochs = resumed().position.epochs,
            .skipped = bad_samples_.causes(),
            .dataset = run_.description()};
  }

  /// Writes nothing.
  Summary report_again() {
    if (team_.leads()) {
      notice(fmt::format("The run in {} {}. Its folder stays as it is.", folder_.path().string(),
                         why_idle_));
      const std::string& earlier = start_.saved->about.val_fingerprint;
      const std::string now = earlier.empty() ? "" : run_.val_fingerprint();
      if (!now.empty() && now != earlier) {
        notice("The validation set has changed, so the best epoch is scored again.");
      }
    }
    Summary summary = first_summary();
    summary.status =
        summary.epochs < run_.options.epochs ? Status::stopped_early : Status::finished;
    guard_.emplace(run_options(), std::nullopt, summary);
    if (!run_.options.no_eval) evaluate(summary);
    summary.skipped = bad_samples_.causes();
    summary.is_stored = record_.agrees_with(summary);
    return summary;
  }

  void open_folder() {
    detail::Json path = folder_.path().string();
    if (folder_.path().empty() && team_.leads())
      path = detail::new_folder_name(run_.options.app).string();
    team_.share(path);
    folder_ = RunFolder(path.get<std::string>());
    run_.options.out = fs::absolute(folder_.path()).string();
    if (team_.leads()) {
      if (!lock_) lock_ = folder_.lock();
      detail::ready_folder(folder_, start_,
                           run_.options.no_eval ? run_.options.monitor : monitor_.metric);
      detail::RunRecord::begin(folder_, run_.options, first_summary());
      detail::announce_run(run_, devices_, monitor_);
      notice(limits_);
      detail::announce_start(start_, run_.options, import_report_);
    }
    team_.share_notes(start_);
  }

  /// For a start that was cut short. Returns whether the summary of an ended run is back.
  bool takes_start_back(const Summary& summary) const {
    const std::int64_t first = resumed().position.steps;
    return start_.resumes && summary.steps == first && record_.take_back(folder_, first);
  }

  void record_failure(const Summary& summary) const {
    if (takes_start_back(summary)) return;
    detail::write_summary_of_failure(folder_, summary);
    const std::int64_t first = resumed().position.steps;
    if (summary.steps > first) detail::write_run_report(summary, run_.options);
  }

  /// The passes over a few samples that come before the first step.
  void prepare() {
    about_.needs_plugin =
        detail::extensions_change_outputs(run_, team_, devices_, bad_samples_, guarded());
    if (start_.resumes && !about_.val_fingerprint.empty()) {
      detail::score_best_again(*start_.saved, about_, folder_, run_, team_, devices_, bad_samples_,
                               guarded());
    }
    if (start_.resumes || !start_.saved || !detail::fits_head(run_.options, about_.needs_plugin))
      return;
    detail::fit_head(start_.saved->state.weights, run_, team_, devices_, bad_samples_, guarded());
    team_.share(start_.saved);
  }

  RunOptions guarded() const {
    const RunOptions& all = guard_->run_options();
    return {.memory_budget = all.memory_budget, .timeout = all.timeout, .on_hang = all.on_hang};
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
    if (detail::is_out_of_patience(state, run_.options)) sampling.max_steps = state.position.steps;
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
      if (step.ticket.phase == Phase::train && !step.ticket.closes) return;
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
    start_.notes.insert({{"about", about_.to_note()},
                         {"config", to_toml(run_.options)},
                         {"origin", start_.origin}});
    CheckpointOptions checkpoints = detail::checkpoints_for(run_.options);
    checkpoints.notes = start_.notes;
    checkpoints.bad_samples = bad_samples_;
    std::optional<Replicas> replicas;
    detail::Job work = job();
    work.replicas = &replicas;
    Graph graph =
        detail::training_graph(*app_, std::move(work), folder_,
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
    if (failure && team_.leads() && detail::leaves_a_step_to_save(failure, run_.options) &&
        summary.steps > resumed().position.steps) {
      guard_->limit_the_end(failure);
      detail::save_last_step(replicas.value(), summary.steps, folder_, checkpoints);
    }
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
    if (team_.leads() && !sets.empty() &&
        (exists(folder_.best()) || !folder_.checkpoints().empty())) {
      saved = detail::load_saved_model(folder_.path().string(), run_.options.app);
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
  /// Empty if there are steps to train.
  std::string why_idle_;
  detail::RunRecord record_;
  detail::About about_;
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
  return detail::training_graph(
      app, {data.model, sampler, {}, devices, detail::training_for(options), {}, options},
      RunFolder(options.out), {}, {});
}

}  // namespace millrace
