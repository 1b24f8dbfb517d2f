#include <cerrno>
#include <chrono>
#include <cmath>
#include <cstdlib>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <millrace/base/detail/text.hpp>
#include <millrace/base/environment.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/training/detail/training_graph.hpp>
#include <millrace/training/options/checks.hpp>
#include <millrace/training/options/quantities.hpp>
#include <millrace/training/options/settings.hpp>
#include <millrace/training/options/tuning.hpp>
#include <millrace/training/profile.hpp>
#include <millrace/training/profile/counting.hpp>
#include <millrace/training/profile/scaling.hpp>
#include <millrace/training/report/run_report.hpp>

namespace millrace {
namespace {

/// Makes a folder under TMPDIR and sets `path` to it. It goes with the result.
std::shared_ptr<void> temporary_folder(std::string& path) {
  const std::string within = environment("TMPDIR", "/tmp");
  path = within + "/millrace-XXXXXX";
  if (mkdtemp(path.data()) == nullptr) {
    throw InputError("cannot make a folder in " + within + ": " +
                     std::generic_category().message(errno) + "; set TMPDIR to another");
  }
  return {nullptr, [path](void*) {
            std::error_code ignored;
            std::filesystem::remove_all(path, ignored);
          }};
}

void read_delay(const std::string& text, const Graph& graph, RunOptions& options) {
  const std::size_t mark = text.rfind('=');
  const double milliseconds = detail::parse_exactly<double>(text.substr(mark + 1)).value_or(-1);
  if (mark == std::string::npos || !(milliseconds >= 0 && milliseconds <= 60'000)) {
    throw InputError("--delay takes a stage and from 0 to 60000 milliseconds, as decode=5, not '" +
                     text + "'");
  }
  const std::string stage = text.substr(0, mark);
  for (const std::string& name : graph.stage_names()) {
    if (name == stage || name.starts_with(stage + "[")) {
      options.delays[stage] = std::chrono::microseconds(std::llround(milliseconds * 1000));
      return;
    }
  }
  throw InputError(fmt::format(
      "--delay: this run has no stage '{}', only {}{}", stage, fmt::join(graph.stage_names(), ", "),
      stage == "metrics" || stage == "checkpoint" ? "; add --whole-run" : ""));
}

void check_profiling(const TrainOptions& given, const ProfileOptions& profiling) {
  const std::string& until = profiling.until;
  std::string stage = until;
  check_values({{&stage, "--until", "read|decode|batch|normalize", ""}});
  if (!(profiling.seconds > 0)) throw InputError("--seconds must be above 0");
  if (profiling.whole_run && !until.empty())
    throw InputError("give --whole-run or --until, not both");
  if (given.data_on_device && !until.empty())
    throw InputError("give --data-on-device or --until, not both");
  if (profiling.scaling && !until.empty()) throw InputError("give --scaling or --until, not both");
}

/// One short run. It leaves the options as resolved in `options`.
Summary measure(const App& app, TrainOptions given, const ProfileOptions& profiling,
                TrainOptions& options) {
  const std::string& until = profiling.until;
  const bool saves = given.save_every != recipe(app, given.recipe).save_every;
  const bool is_whole = profiling.whole_run || (saves && until.empty());
  const bool is_cached = detail::bytes_of_size("--cache", given.images.cache) > 0;
  detail::ProcessGroup::launched().expect_same(
      {{"--until", until.empty() ? "not set" : until},
       {"--whole-run", profiling.whole_run ? "given" : "not set"},
       {"--cache", is_cached ? "given" : "not set"}},
      "give all ranks the same options");
  if (!is_whole) given.no_eval = true;
  Run::State run(app, std::move(given), detail::Purpose::profile);
  options = run.options;

  SamplerOptions sampling = run.sampling();
  sampling.epochs = 1'000'000'000;
  if (!is_whole) {
    run.monitor = {};
    sampling.saves_each_epoch = false;
    sampling.save_every_steps = 0;
    sampling.save_every_time = {};
  }
  std::int64_t warm_up =
      options.max_steps ? std::clamp<std::int64_t>(*options.max_steps - 1, 0, 2) : 2;
  if (is_cached) {
    if (run.group.ranks())
      notice("One epoch fills only a part of each rank's cache, so most of it is cold.");
    warm_up = ((run.data.parts.kept->size() - 1) / sampling.batch_size) + 1;
    if (sampling.max_steps) *sampling.max_steps += warm_up;
  }
  // Without the devices nothing keeps ranks in step, so each times its own shares and ends alone.
  if (!until.empty()) sampling.remote.ranks = nullptr;
  const double remote_to_own = static_cast<double>(sampling.remote.count) / sampling.replicas;
  detail::Meter meter(warm_up, profiling.seconds, until.empty() ? 1 : 1 + remote_to_own);
  sampling.is_interrupted = [&] {
    return (!options.max_steps && meter.is_over()) ||
           (options.is_interrupted && options.is_interrupted());
  };
  run.plan_training(sampling);

  std::shared_ptr<void> folder;
  Graph graph;
  const Flow<Step> steps = run.wire(graph);
  Step last;
  // Steps reach the sink in bursts, so the devices' own pace is the better measure.
  const bool has_pace = until.empty() && warm_up <= 2;
  if (is_whole && run.group.leads()) {
    folder = temporary_folder(run.options.out);
    detail::add_writers(graph, steps, run.options, RunFolder(run.options.out), {},
                        detail::checkpoints_for(options));
  }
  if (until.empty()) {
    detail::count_steps(steps, meter, !has_pace, last);
  } else {
    detail::count_input(graph, until, run, meter);
  }
  run.running.traces = true;
  for (const std::string& delay : profiling.delays) read_delay(delay, graph, run.running);
  graph.check();
  if (const std::string limits = detail::check_tuning(graph, options, run.running);
      run.group.leads())
    notice(limits);
  run.execute(graph);
  run.bad_samples.finish_counting();

  Summary summary{.app = options.app,
                  .data = run.data.source,
                  .warning = run.data.warning,
                  .batch_size = sampling.batch_size,
                  .skipped = run.bad_samples.causes()};
  last.ticket = {.position = meter.position(), .ending = Ending::finished};
  const bool has_tokens = run.data.train_tokens > 0;
  detail::fill_summary(last, run.group.report_of_all(graph.report()), has_tokens, summary);
  if (!has_pace) summary.samples_per_second = summary.report.rate;
  if (has_tokens && !until.empty() && run.model.has("context")) {
    summary.tokens_per_second = summary.report.rate * run.model.get<double>("context");
  }
  return summary;
}

}  // namespace

Summary profile(const App& app, const TrainOptions& options, const ProfileOptions& profiling) {
  check_profiling(options, profiling);
  TrainOptions resolved;
  const auto once = [&](const TrainOptions& run) { return measure(app, run, profiling, resolved); };
  Summary summary = profiling.scaling
                        ? detail::profile_scaling(detail::checked_for_training(app, options), once)
                        : once(options);
  if (detail::ProcessGroup::launched().leads())
    detail::write_profile(summary, resolved, options.out);
  return summary;
}

}  // namespace millrace
