#include <atomic>
#include <cerrno>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <millrace/base/detail/text.hpp>
#include <millrace/base/environment.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/base/size_text.hpp>
#include <millrace/training/detail/extensions.hpp>
#include <millrace/training/detail/memory_advice.hpp>
#include <millrace/training/detail/training_graph.hpp>
#include <millrace/training/images/image_source.hpp>
#include <millrace/training/options/checks.hpp>
#include <millrace/training/options/quantities.hpp>
#include <millrace/training/options/settings.hpp>
#include <millrace/training/options/tuning.hpp>
#include <millrace/training/profile/counting.hpp>
#include <millrace/training/profile/measure.hpp>
#include <millrace/training/report/run_report.hpp>
#include <millrace/training/verdict/advice.hpp>

namespace millrace::detail {
namespace {

void read_delay(const std::string& text, const Graph& graph, RunOptions& options) {
  const std::size_t mark = text.rfind('=');
  const double milliseconds = parse_exactly<double>(text.substr(mark + 1)).value_or(-1);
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

SamplerOptions endless_sampling(const Run::State& run, bool saves) {
  SamplerOptions sampling = run.sampling();
  sampling.epochs = 1'000'000'000;
  if (saves) return sampling;
  sampling.saves_each_epoch = false;
  sampling.save_every_steps = 0;
  sampling.save_every_time = {};
  return sampling;
}

void expect_same_on_all_ranks(const ProfileOptions& profiling, bool is_cached) {
  ProcessGroup::launched().expect_same(
      {{"--until", profiling.until.empty() ? "not set" : profiling.until},
       {"--whole-run", profiling.whole_run ? "given" : "not set"},
       {"--cache", is_cached ? "given" : "not set"}},
      "give all ranks the same options");
}

/// As the first epoch would, so that what is measured is a later one.
ImageCache filled_cache(const Dataset& images, std::int64_t bytes, const RunOptions& running) {
  const ImageCache cache(bytes);
  std::atomic<bool> is_full = false;
  const auto indices = [&, next = std::int64_t{0},
                        blocks = FetchAhead::in_order(images)]() mutable {
    blocks.advance(1);
    return next < images.size() && !is_full ? std::optional(next++) : std::nullopt;
  };
  const auto keep = [&](std::int64_t index) {
    try {
      const bool is_kept = cache.keep(0, index, images.get(index)).channels > 0;
      if (!is_kept && cache.bytes() > bytes / 100 * 95) is_full = true;
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): the run itself meets it
    }
  };
  Graph graph;
  graph.source("index", indices).sink("cache", keep, parallel_io);
  graph.run({.threads = running.threads, .timeout = running.timeout, .on_hang = running.on_hang});
  return cache;
}

}  // namespace

std::shared_ptr<void> temporary_folder(const std::string& within, std::string& path) {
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

Measurement measure(const App& app, TrainOptions given, const ProfileOptions& profiling,
                    const TrialSetUp& trial) {
  const std::string& until = profiling.until;
  const bool saves = given.save_every != recipe(app, given.recipe).save_every;
  const bool is_whole = profiling.whole_run || (saves && until.empty());
  const bool is_cached = bytes_of_size("--cache", given.images.cache) > 0;
  expect_same_on_all_ranks(profiling, is_cached);
  const bool skips_evaluation = !is_whole && !std::exchange(given.no_eval, true);
  Run::State run(app, std::move(given), Purpose::profile);
  run.foresees_evaluation = skips_evaluation;
  if (trial.adjust) trial.adjust(run);
  const TrainOptions options = run.options;

  if (!is_whole) run.monitor = {};
  SamplerOptions sampling = endless_sampling(run, is_whole);
  const std::int64_t warm_up =
      options.max_steps ? std::clamp<std::int64_t>(*options.max_steps - 1, 0, 2) : 2;
  if (is_cached)
    run.cache = filled_cache(*run.data.parts.kept, cache_bytes(options.images), run.running);
  // Without the devices nothing keeps ranks in step, so each times its own shares and ends alone.
  if (!until.empty()) sampling.remote.ranks = nullptr;
  const double remote_to_own = static_cast<double>(sampling.remote.count) / sampling.replicas;
  Meter meter(warm_up, profiling.seconds, until.empty() ? 1 : 1 + remote_to_own);
  sampling.is_interrupted = [&] {
    return (!options.max_steps && meter.is_over()) ||
           (options.is_interrupted && options.is_interrupted());
  };
  run.plan_training(sampling);
  // Else the steps that are queued when the time is up could take much longer than it.
  if (trial.adjust && until.empty() && !has_extensions(options))
    run.run_ahead = RunAhead(static_cast<int>(run.devices.size()), std::chrono::seconds(1));

  std::shared_ptr<void> folder;
  Graph graph;
  const Flow<Step> steps = run.wire(graph);
  Step last;

  if (is_whole && run.group.leads()) {
    folder = temporary_folder(trial.folder.empty() ? environment("TMPDIR", "/tmp") : trial.folder,
                              run.options.out);
    add_writers(graph, steps, run.options, RunFolder(run.options.out), {},
                checkpoints_for(options));
  }
  if (until.empty()) {
    count_steps(steps, meter, last);
  } else {
    count_input(graph, until, run, meter);
  }
  run.running.traces = true;
  for (const std::string& delay : profiling.delays) read_delay(delay, graph, run.running);
  graph.check();
  Summary::Memory memory = forecast_memory(run);
  if (until.empty()) refuse_unfitting(run, memory);
  if (!trial.is_quiet) advise_on_memory(run, memory);
  if (const std::string limits = check_tuning(graph, options, run.running);
      run.group.leads() && !trial.is_quiet)
    notice(limits);
  run.alternatives = alternatives_of(run);
  run.execute(graph);
  run.bad_samples.finish_counting();

  Summary summary{.app = options.app,
                  .data = run.data.source,
                  .warning = run.data.warning,
                  .batch_size = sampling.batch_size,
                  .skipped = run.bad_samples.causes(),
                  .memory = std::move(memory)};
  last.ticket = {.position = meter.position(), .ending = Ending::finished};
  const bool has_tokens = run.data.train_tokens > 0;
  GraphReport report = graph.report();
  advise(run, report, trial.least_gain);
  fill_summary(last, run.group.report_of_all(std::move(report)), has_tokens, summary);
  if (!until.empty()) summary.samples_per_second = summary.report.rate;
  if (has_tokens && !until.empty() && run.model.has("context")) {
    summary.tokens_per_second = summary.report.rate * run.model.get<double>("context");
  }
  return {std::move(summary), options};
}

}  // namespace millrace::detail
