#include "loop_report.hpp"

#include <algorithm>
#include <utility>

namespace millrace::python {
namespace {

/// Moves `mean` towards `added`, whose weight is from 0 to 1.
void mix_in(StageReport& mean, const StageReport& added, double weight) {
  for (const auto figure : {&StageReport::busy, &StageReport::starved, &StageReport::blocked,
                            &StageReport::cores, &StageReport::items_per_second,
                            &StageReport::reachable_per_second, &StageReport::queue_fill}) {
    mean.*figure += weight * (added.*figure - mean.*figure);
  }
  using Seconds = StageReport::Seconds;
  for (const auto figure : {&Seconds::mean, &Seconds::median, &Seconds::p90, &Seconds::p99}) {
    mean.seconds.*figure += weight * (added.seconds.*figure - mean.seconds.*figure);
  }
  if (added.on_core) {
    const double before = mean.on_core.value_or(*added.on_core);
    mean.on_core = before + (weight * (*added.on_core - before));
  }
  const StoreReport before = std::exchange(mean.store, added.store);
  mean.store.waiting_seconds += before.waiting_seconds;
  if (!mean.store.bytes_per_second) mean.store.bytes_per_second = before.bytes_per_second;
  mean.items += added.items;
  mean.bytes = std::max(mean.bytes, added.bytes);
  mean.concurrency = added.concurrency;
  mean.is_aside = added.is_aside;
}

/// A graph also lies idle after a loop has broken off, which is none of the loop's time.
void rescale(StageReport& stage, double factor) {
  stage.busy = std::min(stage.busy * factor, 1.0);
  stage.starved = std::min(stage.starved, 1 - stage.busy);
  stage.blocked = 1 - stage.busy - stage.starved;
  stage.cores *= factor;
  stage.items_per_second *= factor;
}

StageReport python_row(const LoopTimes& loop, const std::string& input) {
  const int lanes = std::max(loop.workers, 1);
  const auto batches = static_cast<double>(loop.batches);
  const double busy = std::min(loop.python_seconds / loop.seconds / lanes, 1.0);
  const double each = loop.python_seconds / batches;
  return {.name = "python",
          .items = loop.batches,
          .busy = busy,
          .starved = 1 - busy,
          .inputs = {input},
          .is_parallel = true,
          .concurrency = lanes,
          .items_per_second = batches / loop.seconds,
          .reachable_per_second = lanes / each,
          .seconds = {each, each, each, each},
          .on_core = std::min(loop.python_cpu_seconds / loop.python_seconds, 1.0),
          .cores = loop.python_cpu_seconds / loop.seconds,
          .is_aside = true};
}

StageReport loop_row(const LoopTimes& loop, const std::string& input) {
  const auto batches = static_cast<double>(loop.batches);
  const double worked = std::max(loop.seconds - loop.waited, 1e-9);
  const double each = worked / batches;
  return {.name = "loop",
          .items = loop.batches,
          .busy = worked / loop.seconds,
          .starved = loop.waited / loop.seconds,
          .inputs = {input},
          .is_async = true,
          .items_per_second = batches / loop.seconds,
          .reachable_per_second = 1 / each,
          .seconds = {each, each, each, each},
          .role = StageRole::computes};
}

}  // namespace

void EpochReports::add(const GraphReport& epoch) {
  if (epoch.seconds <= 0) return;
  if (!std::ranges::equal(mean_.stages, epoch.stages, {}, &StageReport::name, &StageReport::name)) {
    mean_ = epoch;
    return;
  }
  mean_.seconds += epoch.seconds;
  mean_.threads = epoch.threads;
  const double weight = epoch.seconds / mean_.seconds;
  for (std::size_t i = 0; i < epoch.stages.size(); ++i)
    mix_in(mean_.stages[i], epoch.stages[i], weight);
  for (const auto figure :
       {&CoreReport::usable, &CoreReport::used, &CoreReport::available, &CoreReport::throttled}) {
    mean_.cores.*figure += weight * (epoch.cores.*figure - mean_.cores.*figure);
  }
}

std::optional<GraphReport> EpochReports::with_loop(const LoopTimes& loop, const MoreThreads& more,
                                                   std::vector<Cure> decode_cures) const {
  if (loop.batches == 0 || mean_.stages.empty()) return std::nullopt;
  GraphReport report = mean_;
  std::erase_if(report.stages, [](const StageReport& stage) {
    return stage.name == "python" || stage.name == "deliver";
  });
  for (StageReport& stage : report.stages) rescale(stage, mean_.seconds / loop.seconds);
  if (StageReport* decode = report.find("decode")) decode->cures = std::move(decode_cures);

  CoreReport& cores = report.cores;
  if (loop.python_seconds > 0) {
    report.stages.push_back(python_row(loop, report.stages.back().name));
    // The graph has taken the workers for other processes.
    const double theirs = loop.workers > 0 ? report.stages.back().cores : 0;
    cores.used += theirs;
    cores.available += theirs;
  }
  cores.usable = std::min(cores.usable, loop.cores);
  cores.available = std::min(cores.available, cores.usable);

  const StageReport& user = report.stages.emplace_back(loop_row(loop, report.stages.back().name));
  // What the stages do not explain would count as the loop's, also PyTorch's spinning threads.
  double stage_cores = 0;
  for (const StageReport& stage : report.stages) stage_cores += stage.cores;
  cores.used = std::min(cores.used, stage_cores + (user.busy * cores.usable));
  // A loop that does next to nothing would be promised thousands of times its rate.
  constexpr double least_work = 0.05;
  report.devices = {{.name = user.name,
                     .compute = std::max(user.busy, least_work),
                     .input = user.starved,
                     .seconds = loop.seconds,
                     .steps = loop.batches}};
  report.seconds = loop.seconds;
  report.rate = static_cast<double>(loop.samples) / loop.seconds;
  report.unit = "samples";
  report.verdict = judge(report, more);
  std::erase_if(report.verdict.cures, [](const Cure& cure) { return cure.text.empty(); });
  report.devices[0].compute = user.busy;
  if (user.busy < least_work)
    report.verdict.cores_to_feed = report.verdict.bandwidth_to_feed = std::nullopt;
  return report;
}

}  // namespace millrace::python
