#include <fmt/format.h>

#include <millrace/base/atomic_file.hpp>
#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/folders/manifest.hpp>
#include <millrace/datasets/net/giving_up.hpp>
#include <millrace/stages/detail/last_checkpoint.hpp>
#include <millrace/stages/detail/replica_group.hpp>
#include <millrace/stages/progress.hpp>
#include <millrace/stages/run_state.hpp>
#include <millrace/training/detail/announcements.hpp>
#include <millrace/training/detail/extensions.hpp>
#include <millrace/training/detail/hang_guard.hpp>
#include <millrace/training/detail/like_gpus.hpp>
#include <millrace/training/detail/training_graph.hpp>
#include <millrace/training/eval/scoring.hpp>
#include <millrace/training/options/declared.hpp>
#include <millrace/training/options/settings.hpp>
#include <millrace/training/options/toml.hpp>
#include <millrace/training/options/tuning.hpp>
#include <millrace/training/report/live_report.hpp>
#include <millrace/training/report/run_report.hpp>
#include <millrace/training/report/shown_run.hpp>
#include <millrace/training/resume/plugin_need.hpp>
#include <millrace/training/resume/run_changes.hpp>
#include <millrace/training/resume/run_record.hpp>
#include <millrace/training/resume/start.hpp>
#include <millrace/training/train.hpp>
#include <millrace/training/verdict/advice.hpp>

namespace millrace {
namespace {

namespace fs = std::filesystem;

/// One start of a run, from its checks to its summary.
class Trainer {
 public:
  /// Checks and loads everything, and writes nothing.
  Trainer(const App& app, const TrainOptions& given) : run_(app, given, detail::Purpose::train) {
    if (run_.start.resumes) check_resumption();
    const Position position = run_.resumed().position;
    if (const std::int64_t epoch = position.epochs + (position.samples > 0 ? 1 : 0);
        run_.options.epochs < epoch) {
      throw InputError(fmt::format("--epochs is {}, but the run has reached epoch {}",
                                   run_.options.epochs, epoch));
    }
    if (!why_idle_.empty()) detail::refuse_idle_options(run_, why_idle_);
    // The model checks the patterns and the weights, and the graph what plug-ins did to it.
    plan();
    const Graph graph = detail::training_graph(run_, {}, {});
    optimizer_ = run_.replicas->group().training().optimizer;
    if (run_.group.leads()) detail::announce_optimizer(run_.replicas->group().training());
    detail::expect_like_gpus(run_.replicas->group().training(), run_.devices, run_.group);
    run_.replicas.reset();
    graph.check();
    has_state_ = graph.has_stateful_stage();
    limits_ = detail::check_tuning(graph, run_.options, run_.running);
  }

  Summary run() {
    detail::Json is_rerun = run_.group.leads() && has_nothing_to_do();
    run_.group.share(is_rerun);
    if (is_rerun.get<bool>()) return report_again();
    about_ = detail::about_of(run_);
    // A resumed run has a record, which it must not leave as "running" for a signal.
    if (run_.start.resumes && run_.options.on_ready) run_.options.on_ready();
    open_folder();

    Summary summary = first_summary();
    guard(run_.group.leads() ? std::optional(run_.folder) : std::nullopt, summary);
    try {
      work(summary);
      summary.skipped = run_.bad_samples.causes();
    } catch (const std::exception& error) {
      guard_->limit_the_end(std::current_exception());
      run_.group.tell_cause(error.what(), std::current_exception());
      summary.skipped = run_.bad_samples.causes();
      summary.status = Status::failed;
      summary.error = error.what();
      if (run_.group.leads()) record_failure(summary);
      throw;
    }
    if (!run_.group.leads()) return summary;
    summary.is_stored = summary.status != Status::interrupted ||
                        !run_.record.has_ended_at(summary.steps) || !takes_start_back(summary);
    if (summary.is_stored) {
      write_text_file(run_.folder.summary(), to_json(summary));
      detail::write_run_report(summary, options_in_force());
    }
    return summary;
  }

 private:
  void work(Summary& summary) try {
    // Other ranks may be in a collective, and only a marker collects the state of a stage.
    detail::allow_giving_up(is_plain() && !run_.group.ranks());
    prepare();
    if (!run_.start.resumes && run_.options.on_ready) run_.options.on_ready();
    train(summary);
    if (!run_.options.no_eval && summary.status != Status::interrupted) evaluate(summary);
  } catch (const std::exception&) {
    if (has_lost_steps_ || !is_caused_by<detail::StoreGivenUp>(std::current_exception())) throw;
    notice("The run stops without waiting for the store.");
    summary.status = Status::interrupted;
  }

  /// A user's stage may have a state, or hold batches back.
  bool is_plain() const { return !detail::has_extensions(run_.options) && !has_state_; }

  void guard(const std::optional<RunFolder>& folder, const Summary& summary) {
    run_.running = guard_.emplace(run_.running, folder, summary).run_options();
    run_.running.on_hang = [this, record = run_.running.on_hang](const std::exception_ptr& error) {
      live_report_.halt();
      record(error);
    };
  }

  detail::Config options_in_force() const {
    return detail::options_in_force(
        detail::parse_toml(detail::config_text(*run_.app, run_.options), "config.toml"),
        &optimizer_);
  }

  void check_resumption() {
    const detail::SavedModel& saved = *run_.start.saved;
    run_.bad_samples.remember(saved.state.notes);
    detail::Json faults = run_.record.faults();
    run_.group.share(faults);
    for (const std::string& cause : run_.bad_samples.causes()) faults.push_back(cause);
    detail::check_same_run(run_, faults.get<std::vector<std::string>>());
    if (run_.data.listing) run_.bad_samples.pass_over(run_.data.listing->changes.gone_paths());
    why_idle_ = detail::why_no_step_is_left(run_);
  }

  bool is_latest() const {
    const auto all = run_.folder.checkpoints();
    const std::int64_t steps = run_.resumed().position.steps;
    return !run_.folder.path().empty() && run_.start.damaged.empty() &&
           (all.empty() ? run_.record.has_ended_at(steps) : all.rbegin()->first <= steps);
  }

  /// Whether no step is left, and the folder lacks nothing that this start would add.
  bool has_nothing_to_do() const {
    if (why_idle_.empty() || !is_latest()) return false;
    const Position position = run_.resumed().position;
    if (position.samples == run_.data.parts.kept->size()) return false;  // an evaluation is owed
    return run_.record.has_ended_at(position.steps) ||
           (position.epochs < run_.options.epochs &&
            !detail::is_out_of_patience(run_.resumed(), run_.options));
  }

  Summary first_summary() const {
    return {
        .earlier_errors = run_.start.resumes ? run_.record.errors() : std::vector<std::string>{},
        .app = run_.options.app,
        .data = run_.data.source,
        .warning = run_.data.warning,
        .folder = run_.folder.path(),
        .steps = run_.resumed().position.steps,
        .epochs = run_.resumed().position.epochs,
        .skipped = run_.bad_samples.causes(),
        .dataset = run_.data.description(run_.options),
        .memory = run_.memory};
  }

  /// Writes nothing.
  Summary report_again() {
    if (run_.group.leads()) {
      notice(fmt::format("The run in {} {}. Its folder stays as it is.",
                         run_.folder.path().string(), why_idle_));
      const std::string& earlier = run_.start.saved->about.val_fingerprint;
      const std::string now = earlier.empty() ? "" : run_.data.val_fingerprint();
      if (!now.empty() && now != earlier) {
        notice("The validation set has changed, so the best epoch is scored again.");
      }
    }
    Summary summary = first_summary();
    summary.status =
        summary.epochs < run_.options.epochs ? Status::stopped_early : Status::finished;
    guard(std::nullopt, summary);
    if (!run_.options.no_eval) evaluate(summary);
    summary.skipped = run_.bad_samples.causes();
    summary.is_stored = run_.record.agrees_with(summary);
    return summary;
  }

  void open_folder() {
    detail::Json path = run_.folder.path().string();
    if (run_.folder.path().empty() && run_.group.leads())
      path = detail::new_folder_name(run_.options.app).string();
    run_.group.share(path);
    run_.folder = RunFolder(path.get<std::string>());
    run_.options.out = fs::absolute(run_.folder.path()).string();
    if (run_.group.leads()) {
      if (!run_.lock) run_.lock = run_.folder.lock();
      detail::ready_folder(run_.folder, run_.start,
                           run_.options.no_eval ? run_.options.monitor : run_.monitor.metric);
      detail::RunRecord::begin(run_.folder, detail::config_text(*run_.app, run_.options),
                               first_summary());
      detail::announce_run(run_, detail::run_title(run_.options.app, options_in_force()));
      notice(limits_);
      detail::announce_start(run_);
    }
    run_.group.share_notes(run_.start);
  }

  /// For a start that was cut short. Returns whether the summary of an ended run is back.
  bool takes_start_back(const Summary& summary) const {
    const std::int64_t first = run_.resumed().position.steps;
    return run_.start.resumes && summary.steps == first &&
           run_.record.take_back(run_.folder, first);
  }

  void record_failure(const Summary& summary) const {
    if (takes_start_back(summary)) return;
    detail::write_summary_of_failure(run_.folder, summary);
    const std::int64_t first = run_.resumed().position.steps;
    if (summary.steps > first) detail::write_run_report(summary, options_in_force());
  }

  /// The passes over a few samples that come before the first step.
  void prepare() {
    about_.needs_plugin = detail::extensions_change_outputs(run_);
    if (run_.start.resumes && !about_.val_fingerprint.empty())
      detail::score_best_again(run_, about_);
    if (run_.start.resumes || !run_.start.saved || !run_.app->prepare_weights) return;
    // The app's hook knows only the app's own model.
    const auto may_replace_model = [](const Extension& one) { return one.training != nullptr; };
    if (about_.needs_plugin && std::ranges::any_of(extensions_of(run_.options), may_replace_model))
      return;
    run_.app->prepare_weights(Run(run_), run_.start.saved->state.weights);
    run_.group.share(run_.start.saved);
  }

  void plan() {
    const RunState state = run_.resumed();
    SamplerOptions sampling = run_.sampling();
    sampling.start = state.position;
    sampling.interrupts_evaluation = is_plain();
    sampling.evaluates_first = run_.app->evaluates_first && !sampling.evaluations.empty();
    if (detail::is_out_of_patience(state, run_.options)) sampling.max_steps = state.position.steps;
    run_.plan_training(sampling);
    run_.run_ahead = is_plain() ? RunAhead(static_cast<int>(run_.devices.size())) : RunAhead();
  }

  void train(Summary& summary) {
    ProgressDisplay display(detail::device_names(run_.devices));
    const bool has_tokens = run_.data.train_tokens > 0;
    if (has_tokens) display.report_every(50);
    Step last{.ticket = {.position = run_.resumed().position}};
    guard_->note(last.ticket.position);
    const auto keep_last = [&](const Step& step) {
      if (step.ticket.phase == Phase::train && !step.ticket.closes) return;
      last.ticket = step.ticket;
      last.pace = step.pace;
      guard_->note(step.ticket.position);
      live_report_.note(step.ticket.position);
    };
    // An extension may replace `metrics`, which otherwise does this on the side.
    const bool is_extended = detail::has_extensions(run_.options);
    const auto on_step = [&](const Step& step) {
      if (run_.group.leads()) display(step);
      if (!is_extended) keep_last(step);
    };
    run_.start.notes.insert({{"about", about_.to_note()},
                             {"config", detail::config_text(*run_.app, run_.options)},
                             {"origin", run_.start.origin}});
    CheckpointOptions checkpoints = detail::checkpoints_for(run_.options);
    checkpoints.notes = run_.start.notes;
    checkpoints.bad_samples = run_.bad_samples;
    plan();
    Graph graph = detail::training_graph(run_, {.start = last.ticket.position, .on_step = on_step},
                                         checkpoints);
    // The devices' memory is free again when the graph goes.
    const Replicas replicas = std::exchange(run_.replicas, std::nullopt).value();
    if (is_extended) {
      // It takes no worker thread, all of which may be stuck.
      graph.output_of<Step>("readback").sink("summary", [&](const Step& step, const Async<>& done) {
        keep_last(step);
        done.finish();
      });
    }
    run_.alternatives = detail::alternatives_of(run_);
    std::exception_ptr failure;
    std::shared_ptr<void> refreshing;
    if (run_.group.leads())
      refreshing = live_report_.follow(graph, run_, summary, options_in_force());
    try {
      run_.execute(graph);
    } catch (...) {
      failure = std::current_exception();
      guard_->limit_the_end(failure);
    }
    refreshing.reset();  // it waits for a page that is being written
    display.clear();
    detail::fill_summary(last, graph.report(), has_tokens, summary);
    has_lost_steps_ = failure && summary.steps > run_.resumed().position.steps;
    if (has_lost_steps_ && run_.group.leads() && !has_state_ &&
        detail::leaves_a_step_to_save(failure, run_.options)) {
      has_lost_steps_ = !detail::save_last_step(replicas, summary.steps, run_.folder, checkpoints);
    }
    if (failure) std::rethrow_exception(failure);
    run_.group.expect_ending(last.ticket);
    run_.bad_samples.finish_counting();
    *run_.is_cut_short = last.ticket.ending == Ending::interrupted;
    run_.has_ended = !*run_.is_cut_short;
    detail::advise(run_, summary.report);
    summary.report = run_.group.report_of_all(std::move(summary.report));
  }

  // From the disk and in fp32, so that the figures are those that `eval` gives for this folder.
  void evaluate(Summary& summary) const {
    const DatasetPtr unseen = run_.data.unseen;
    std::vector<DatasetPtr> sets{run_.data.parts.held_out, unseen};
    if (sets[0] == sets[1]) sets.pop_back();
    std::erase(sets, nullptr);
    std::optional<detail::SavedModel> saved;
    if (run_.group.leads() && !sets.empty() &&
        (exists(run_.folder.best()) || !run_.folder.checkpoints().empty())) {
      saved = detail::load_saved_model(run_.folder.path().string(), *run_.app);
    }
    run_.group.share(saved);
    if (!saved) return;
    TrainOptions options = detail::inference_options(run_.options);
    saved->about.restore_options(*run_.app, options);
    const auto scores = detail::score_saved_model(run_, *saved, sets, options);
    summary.evaluated = saved->file.lexically_relative(run_.folder.path()).string();
    summary.is_of_average = saved->is_average;
    if (run_.data.parts.held_out)
      summary.val = detail::results_of(scores.front(), saved->about, "val");
    if (unseen) summary.test = detail::results_of(scores.back(), saved->about, "test");
  }

  std::optional<detail::HangGuard> guard_;  // first, to outlast the devices
  detail::LiveReport live_report_;
  Run::State run_;
  /// As the graph has it, since the app or a plug-in may replace that of --optimizer.
  Optimizer optimizer_;
  std::string limits_;
  /// Whether a stage has a state, which only a marker can collect.
  bool has_state_ = false;
  /// Whether training has failed, and its last step is not saved.
  bool has_lost_steps_ = false;
  /// Empty if there are steps to train.
  std::string why_idle_;
  detail::About about_;
};

}  // namespace

Summary train(const App& app, const TrainOptions& options) {
  return Trainer(app, options).run();
}

Graph sketch_graph(const App& app, const TrainOptions& options) {
  Run::State run(app, options, detail::Purpose::sketch);
  run.plan_training(run.sampling());
  return detail::training_graph(run, {}, {});
}

}  // namespace millrace
