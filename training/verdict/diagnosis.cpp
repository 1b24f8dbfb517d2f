#include <algorithm>
#include <iterator>

#include <fmt/format.h>

#include <millrace/pipeline/detail/reporting.hpp>
#include <millrace/training/report/figures.hpp>
#include <millrace/training/verdict.hpp>
#include <millrace/training/verdict/loads.hpp>
#include <millrace/training/verdict/offers.hpp>
#include <millrace/training/verdict/store_verdict.hpp>

namespace millrace {
namespace {

using detail::CostModel;
using detail::Loads;
using detail::percent_text;
using detail::time_text;

/// Less idle time than this is not worth a cure.
constexpr double tolerable_share = 0.1;
constexpr double saturated_load = 0.7;

class Diagnosis {
 public:
  explicit Diagnosis(const GraphReport& report) : report_(&report), loads_(report) {}

  Verdict of_stages() const;
  Verdict of_devices() const;

 private:
  /// Idle time that leads back to one stage.
  struct Charge {
    const StageReport* stage = nullptr;
    double share = 0;
  };

  double mean(double DeviceReport::* part) const { return loads_.mean(part); }
  const StageReport* with_role(StageRole role, std::size_t replica = 0) const;

  const StageReport* late_issuer() const;
  const StageReport* late_taker(bool of_snapshots) const;
  const StageReport* lagging_sink() const;
  Charge worst_host_stage() const;

  Verdict for_host_stage(const Charge& charge) const;
  std::optional<Verdict> for_links(double to_beat) const;
  Verdict for_compute() const;

  void add_remark_on_size(Verdict& verdict) const;
  std::string workload_of(const StageReport& stage) const;

  const GraphReport* report_;
  Loads loads_;
};

std::string Diagnosis::workload_of(const StageReport& stage) const {
  if (stage.waits_for_store()) return detail::wait_for_store_text(*report_, stage);
  std::string text = fmt::format("{} is busy {} of the time, at {} an item", stage.name,
                                 percent_text(stage.busy), time_text(stage.seconds.mean));
  if (!stage.is_async && stage.concurrency > 1) {
    text += fmt::format(" on each of {} threads", stage.concurrency);
  }
  if (!stage.is_async && stage.on_core.value_or(1) < 0.5) text += ", mostly spent off the core";
  return text;
}

Verdict Diagnosis::of_stages() const {
  const StageReport* stage = loads_.busiest(Loads::Place::input);
  if (stage == nullptr) return {};
  const auto busiest = std::ranges::max_element(report_->stages, {}, &StageReport::busy);
  if (std::max({loads_.pool(), loads_.loop(), busiest->busy}) < 0.5) {
    return {.bottleneck = stage->name,
            .cause = fmt::format(
                "No stage is near its limit ({}), so the time goes to passing items on.",
                workload_of(*stage)),
            .remarks = {"More work in each item would help."}};
  }
  return {stage->name, "The stage " + workload_of(*stage) + "."};
}

/// The last of them if the replicas share one.
const StageReport* Diagnosis::with_role(StageRole role, std::size_t replica) const {
  const StageReport* found = nullptr;
  for (const StageReport& stage : report_->stages) {
    if (stage.role != role) continue;
    found = &stage;
    if (replica-- == 0) break;
  }
  return found;
}

// Unless one stage stands out, it is the steps that are too short for any host.
const StageReport* Diagnosis::late_issuer() const {
  const StageReport* feeder = loads_.busiest(Loads::Place::input);
  if (feeder != nullptr && feeder->busy >= saturated_load && feeder->busy > loads_.loop()) {
    return feeder;
  }
  const StageReport* issuer = loads_.busiest(Loads::Place::issuing);
  const bool stands_out = issuer != nullptr && issuer->busy > 0.6 * mean(&DeviceReport::launch);
  return stands_out ? issuer : with_role(StageRole::computes);
}

const StageReport* Diagnosis::late_taker(bool of_snapshots) const {
  const StageReport* reader = with_role(StageRole::reads_back);
  const StageReport* sink = loads_.busiest(Loads::Place::output);
  if (sink == nullptr || reader == nullptr) return sink != nullptr ? sink : reader;
  const double idle = mean(&DeviceReport::output);
  // Whatever leaves results lying holds the snapshots' buffers too.
  if (of_snapshots && idle < tolerable_share / 2) return sink;
  return sink->busy >= saturated_load || reader->blocked > idle / 2 ? sink : reader;
}

/// A long queue hides a slow sink from the devices for a while, and the run then ends that late.
const StageReport* Diagnosis::lagging_sink() const {
  const StageReport* sink = loads_.busiest(Loads::Place::output);
  const bool lags = sink != nullptr && sink->busy >= saturated_load &&
                    sink->busy * report_->seconds > 1.2 * mean(&DeviceReport::seconds);
  return lags ? sink : nullptr;
}

Diagnosis::Charge Diagnosis::worst_host_stage() const {
  const std::vector<Charge> charges{
      {loads_.busiest(Loads::Place::input), mean(&DeviceReport::input)},
      {late_issuer(), mean(&DeviceReport::launch)},
      {late_taker(false), mean(&DeviceReport::output)},
      {late_taker(true), mean(&DeviceReport::checkpoint)}};
  Charge worst;
  for (const Charge& charge : charges) {
    double share = 0;
    for (const Charge& other : charges) share += other.stage == charge.stage ? other.share : 0;
    if (charge.stage != nullptr && share > worst.share) worst = {charge.stage, share};
  }
  return worst;
}

Verdict Diagnosis::for_host_stage(const Charge& charge) const {
  const StageReport& stage = *charge.stage;
  const std::string idle = percent_text(charge.share);
  const Loads::Place place = loads_.place(stage);
  if (place == Loads::Place::issuing) {
    return {stage.name,
            fmt::format("The devices wait {} of the time for the host to issue work: {}.", idle,
                        workload_of(stage)),
            Limit::launch};
  }
  Verdict verdict{.bottleneck = stage.name,
                  .limit = Limit::output,
                  .remarks = {"More devices would not help until that is cured."}};
  if (place == Loads::Place::input) {
    verdict.limit = Limit::input;
    verdict.cause = fmt::format("Input keeps the devices waiting {} of the time: {}.", idle,
                                workload_of(stage));
  } else if (charge.share < tolerable_share) {
    verdict.cause = "The run ends long after the devices do: " + workload_of(stage) + ".";
  } else {
    verdict.cause = fmt::format("The devices wait {} of the time for results to be taken: {}.",
                                idle, workload_of(stage));
  }
  return verdict;
}

std::optional<Verdict> Diagnosis::for_links(double to_beat) const {
  std::optional<Verdict> verdict;
  const auto consider = [&](Limit limit, double share, const StageReport* stage,
                            const std::string& what) {
    if (stage == nullptr || share <= to_beat) return;
    to_beat = share;
    verdict = {stage->name,
               fmt::format("The devices wait {} of the time for {}.", percent_text(share), what),
               limit};
  };
  consider(Limit::copy, mean(&DeviceReport::copy), with_role(StageRole::copies),
           "batches to be copied");
  consider(Limit::all_reduce, mean(&DeviceReport::all_reduce), with_role(StageRole::reduces),
           "gradients to be summed");
  const std::size_t slowest = loads_.busiest_device();
  const double lag = mean(&DeviceReport::slower_replica);
  consider(Limit::slower_replica, lag, with_role(StageRole::computes, slowest),
           report_->devices[slowest].slower_replica > lag / 2
               ? "each other, being late in turns"
               : "a slower replica, mostly " + report_->devices[slowest].name);
  return verdict;
}

Verdict Diagnosis::for_compute() const {
  const StageReport* stage = with_role(StageRole::computes, loads_.busiest_device());
  if (stage == nullptr) return of_stages();
  const StageReport* feeder = loads_.busiest(Loads::Place::input);
  const bool is_host = report_->devices[0].is_host;
  if (is_host && feeder != nullptr && loads_.pool() >= saturated_load &&
      feeder->cores >= 0.25 * report_->cores.used) {
    return {feeder->name,
            "Input takes the threads that the model would use: " + workload_of(*feeder) + "."};
  }
  return {stage->name, "The model's own arithmetic sets the pace.", Limit::compute};
}

void Diagnosis::add_remark_on_size(Verdict& verdict) const {
  const DeviceReport& first = report_->devices[0];
  const double held_up =
      mean(&DeviceReport::input) + mean(&DeviceReport::output) + mean(&DeviceReport::checkpoint);
  if (first.steps == 0 || held_up > 0.5) return;
  const double step = first.seconds / static_cast<double>(first.steps);
  const double compute = mean(&DeviceReport::compute);
  const double overhead = mean(&DeviceReport::launch) + mean(&DeviceReport::all_reduce);
  // An all-reduce and its launches take some tenths of a millisecond, however small.
  if (overhead < compute / 2 && compute * step > 1e-3) return;
  const auto devices = static_cast<double>(report_->devices.size());
  verdict.remarks.push_back(
      fmt::format("{} too small to gain from more devices: a step computes for {}, of {} in all.{}",
                  devices > 1 ? "Each device's share is" : "The model or its batch is",
                  time_text(compute * step), time_text(step),
                  devices > 1 && devices * compute < 1.1 && !report_->is_simulated
                      ? " One device would be about as fast."
                      : ""));
}

Verdict Diagnosis::of_devices() const {
  Charge host = worst_host_stage();
  const StageReport* sink = lagging_sink();
  if (sink != nullptr && host.share < tolerable_share) host = {sink, 0};
  std::optional<Verdict> verdict = for_links(std::max(host.share, tolerable_share));
  if (!verdict) {
    verdict =
        host.share >= tolerable_share || sink != nullptr ? for_host_stage(host) : for_compute();
  }

  add_remark_on_size(*verdict);
  return *verdict;
}

void add_shortage(GraphReport& report) {
  const CoreReport& cores = report.cores;
  Verdict& verdict = report.verdict;
  const CostModel model(report);
  // The waits for a core make the stages look slower than they are, so only CPU time can tell.
  const auto gains_from = [&](double count) {
    return cores.used > 0.6 * cores.available &&
           detail::is_notable(report, model.rate_after({.cores = count}));
  };
  std::string cause;
  if (cores.available < 0.85 * cores.usable && gains_from(cores.usable)) {
    verdict.shortage = CoreShortage::contended;
    cause = fmt::format("The cores are contended: other processes take {:.1f} of the run's {:.3g}.",
                        cores.usable - cores.available, cores.usable);
  } else if (cores.throttled > 0.2 && gains_from(2 * cores.usable)) {
    verdict.shortage = CoreShortage::throttled;
    cause = fmt::format(
        "The cores are throttled: the run uses up its container's limit of {:.3g} in {} of the "
        "periods.",
        cores.usable, percent_text(cores.throttled));
  } else {
    return;
  }
  const bool is_explained =
      verdict.limit == Limit::compute || verdict.limit == Limit::slower_replica;
  verdict.cause = is_explained ? cause : cause + " " + verdict.cause;
}

void add_cores_to_feed(GraphReport& report) {
  const std::optional<double> cores = report.verdict.cores_to_feed =
      CostModel(report).cores_to_feed();
  if (!cores || *cores < 0.05) return;
  report.verdict.remarks.push_back(fmt::format(
      "Feeding the devices at full speed takes about {:.1f} cores{}; the run has {} thread{}.",
      *cores, report.devices[0].is_host ? " besides those that compute" : "", report.threads,
      report.threads == 1 ? "" : "s"));
}

std::optional<double> rate_without_bottleneck(const GraphReport& report) {
  const Limit limit = report.verdict.limit;
  if (limit == Limit::compute || report.stages.empty()) return std::nullopt;
  return CostModel(report).rate_after(
      {.removed = std::string(detail::family_of(report.verdict.bottleneck)),
       .transfer = limit == Limit::all_reduce ? 0.0 : 1.0,
       .copy = limit == Limit::copy ? 0.0 : 1.0,
       .lag = limit == Limit::slower_replica ? 0.0 : 1.0});
}

/// No cure on the CPU would gain as much as the GPU.
void blame_unused_gpu(const std::string& problem, Verdict& verdict) {
  const std::size_t end = std::min(problem.find("; "), problem.size());
  verdict = {.bottleneck = verdict.bottleneck,
             .cause = "The run used the CPU, because the GPU cannot be used: " +
                      problem.substr(0, end) + ".",
             .limit = verdict.limit,
             .remarks = {"On the CPU: " + verdict.cause}};
  if (end < problem.size()) verdict.cures.push_back({"The cure: " + problem.substr(end + 2)});
}

}  // namespace

Verdict judge(const GraphReport& report, const std::optional<MoreThreads>& more) {
  GraphReport judged{.seconds = report.seconds,
                     .stages = report.stages,
                     .threads = report.threads,
                     .cores = report.cores,
                     .rate = report.rate,
                     .devices = report.devices,
                     .is_simulated = report.is_simulated};
  const Diagnosis diagnosis(judged);
  const bool has_devices = !report.devices.empty() && report.devices[0].seconds > 0;
  Verdict& verdict = judged.verdict = has_devices ? diagnosis.of_devices() : diagnosis.of_stages();
  add_shortage(judged);
  if (verdict.limit == Limit::compute && verdict.shortage == CoreShortage::none) {
    verdict.remarks.emplace_back(report.devices[0].is_host
                                     ? "More cores, a GPU or a smaller model would be faster."
                                     : "More devices or a smaller model would be faster.");
  }
  add_cores_to_feed(judged);
  detail::add_bandwidth_to_feed(judged);
  verdict.predicted_rate = rate_without_bottleneck(judged);

  // A graph alone has no flags.
  detail::Offers offers =
      more ? detail::Offers{{{more->text}, {.threads = more->threads}}}
           : detail::thread_offers(judged, static_cast<int>(report.cores.usable));
  for (detail::Offer& offer : offers) offer.cure.arguments.clear();
  std::ranges::move(detail::general_offers(judged), std::back_inserter(offers));
  verdict.cures = detail::ranked(judged, offers);
  const auto stand_in = std::ranges::find_if(
      report.devices, [](const DeviceReport& device) { return !device.gpu_problem.empty(); });
  if (stand_in != report.devices.end()) blame_unused_gpu(stand_in->gpu_problem, verdict);
  return verdict;
}

void detail::add_verdict(GraphReport& report) {
  const StageReport* feeder = Loads(report).busiest(Loads::Place::input);
  for (DeviceReport& device : report.devices) {
    if (feeder != nullptr && device.input >= 0.005) device.input_stage = feeder->name;
  }
  const std::vector<std::string> of_stages = std::move(report.verdict.remarks);
  report.verdict = judge(report);
  report.verdict.remarks.insert(report.verdict.remarks.end(), of_stages.begin(), of_stages.end());
}

}  // namespace millrace
