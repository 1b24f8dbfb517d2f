#include <algorithm>

#include <fmt/format.h>

#include <millrace/pipeline/detail/reporting.hpp>
#include <millrace/training/report/figures.hpp>
#include <millrace/training/report/loads.hpp>
#include <millrace/training/verdict.hpp>

namespace millrace {
namespace {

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

  double mean(double DeviceReport::* part) const;
  const StageReport* with_role(StageRole role, std::size_t replica = 0) const;
  std::size_t busiest_device() const;
  const StageReport* late_issuer() const;
  const StageReport* late_taker(bool of_snapshots) const;
  const StageReport* lagging_sink() const;
  Charge worst_host_stage() const;

  Verdict for_host_stage(const Charge& charge) const;
  std::optional<Verdict> for_links(double to_beat) const;
  Verdict for_compute() const;
  std::string cure_for(const StageReport& stage) const;
  std::optional<double> rate_at(double load) const;
  double device_load() const;
  void add_cores_to_feed(Verdict& verdict) const;
  void add_remark_on_size(Verdict& verdict) const;

  const GraphReport* report_;
  Loads loads_;
};

std::string workload_of(const StageReport& stage) {
  std::string text = fmt::format("{} is busy {} of the time, at {} an item", stage.name,
                                 percent_text(stage.busy), time_text(stage.seconds.mean));
  if (!stage.is_async && stage.concurrency > 1) {
    text += fmt::format(" on each of {} threads", stage.concurrency);
  }
  if (!stage.is_async && stage.on_core.value_or(1) < 0.5) text += ", mostly spent off the core";
  return text;
}

std::string Diagnosis::cure_for(const StageReport& stage) const {
  if (stage.is_async || !stage.is_parallel) {
    if (!stage.cure.empty()) return stage.cure;
    return fmt::format("Make {} faster, or {} if its items are independent.", stage.name,
                       stage.is_async ? "raise its concurrency" : "parallel");
  }
  std::string cure = "Give the run more cores, and raise --threads to match.";
  if (stage.concurrency < report_->threads && loads_.pool() < saturated_load) {
    cure = fmt::format("Try --concurrency {}={}.", stage.name, report_->threads);
  } else if (stage.on_core.value_or(1) < 0.5) {
    cure = fmt::format("If it waits for a disk or a network, try --concurrency {}={}.", stage.name,
                       4 * stage.concurrency);
  }
  return stage.cure.empty() ? cure : cure + " " + stage.cure;
}

std::optional<double> Diagnosis::rate_at(double load) const {
  if (report_->rate <= 0 || load < 1e-3) return std::nullopt;
  return report_->rate / std::min(load, 1.0);
}

Verdict Diagnosis::of_stages() const {
  const StageReport* stage = loads_.busiest(Loads::Place::input);
  if (stage == nullptr) return {};
  if (std::max(loads_.highest(), stage->busy) < 0.5) {
    return {stage->name,
            fmt::format("No stage is near its limit ({}), so the time goes to passing items on.",
                        workload_of(*stage)),
            "Put more work into each item."};
  }
  return {stage->name, "The stage " + workload_of(*stage) + ".", cure_for(*stage),
          rate_at(loads_.highest(stage))};
}

double Diagnosis::mean(double DeviceReport::* part) const {
  double sum = 0;
  for (const DeviceReport& device : report_->devices) sum += device.*part;
  return sum / static_cast<double>(report_->devices.size());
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

std::size_t Diagnosis::busiest_device() const {
  return std::ranges::max_element(report_->devices, {}, &DeviceReport::compute) -
         report_->devices.begin();
}

/// What the slowest replica cannot do without.
double Diagnosis::device_load() const {
  const DeviceReport& device = report_->devices[busiest_device()];
  return device.compute + device.all_reduce + device.slower_replica;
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
  const Loads::Place place = loads_.place(stage);
  const double saving = place == Loads::Place::output ? 0 : mean(&DeviceReport::checkpoint);
  Verdict verdict{stage.name, "", cure_for(stage),
                  rate_at(std::max(device_load() + saving, loads_.highest(&stage)))};
  const std::string idle = percent_text(charge.share);
  if (place == Loads::Place::input) {
    verdict.cause = fmt::format("Input keeps the devices waiting {} of the time: {}.", idle,
                                workload_of(stage));
    if (std::max(stage.busy, loads_.pool()) < saturated_load) {
      verdict.cure =
          "It keeps up on average, so raise --prefetch to cover its pauses. " + verdict.cure;
    }
    if (report_->devices.size() == 1 && report_->devices[0].is_host && report_->threads > 1) {
      verdict.remarks.emplace_back(
          "That stage also takes threads from the model, so the gain may be larger.");
    }
  } else if (place == Loads::Place::issuing) {
    verdict.cause = fmt::format("The devices wait {} of the time for the host to issue work: {}.",
                                idle, workload_of(stage));
  } else if (charge.share < tolerable_share) {
    verdict.cause = "The run ends long after the devices do: " + workload_of(stage) + ".";
  } else {
    verdict.cause = fmt::format("The devices wait {} of the time for results to be taken: {}.",
                                idle, workload_of(stage));
  }
  if (place != Loads::Place::issuing) {
    verdict.remarks.emplace_back("More devices would not help until that is cured.");
  }
  return verdict;
}

std::optional<Verdict> Diagnosis::for_links(double to_beat) const {
  std::optional<Verdict> verdict;
  const auto consider = [&](double share, const StageReport* stage, const std::string& what,
                            const std::string& cure = "") {
    if (stage == nullptr || share <= to_beat) return;
    to_beat = share;
    verdict = {stage->name,
               fmt::format("The devices wait {} of the time for {}.", percent_text(share), what),
               cure.empty() ? stage->device_cure : cure,
               rate_at(std::max(1 - share, loads_.pool()))};
  };
  consider(mean(&DeviceReport::copy), with_role(StageRole::copies), "batches to be copied");
  consider(mean(&DeviceReport::all_reduce), with_role(StageRole::reduces),
           "gradients to be summed");
  const std::string& slowest = report_->devices[busiest_device()].name;
  consider(mean(&DeviceReport::slower_replica), with_role(StageRole::computes, busiest_device()),
           "a slower replica, mostly " + slowest,
           fmt::format("Even out the shares with --batch-per-device, and check that {} is neither "
                       "shared nor throttled.",
                       slowest));
  return verdict;
}

Verdict Diagnosis::for_compute() const {
  const StageReport* stage = with_role(StageRole::computes, busiest_device());
  if (stage == nullptr) return of_stages();
  const StageReport* feeder = loads_.busiest(Loads::Place::input);
  if (report_->devices[0].is_host && feeder != nullptr && loads_.pool() >= saturated_load) {
    return {feeder->name,
            "Input takes the threads that the model would use: " + workload_of(*feeder) + ".",
            cure_for(*feeder)};
  }
  return {stage->name, "The model's own arithmetic sets the pace.", stage->device_cure};
}

void Diagnosis::add_cores_to_feed(Verdict& verdict) const {
  double cores = 0;
  for (const StageReport& stage : report_->stages) {
    if (loads_.place(stage) != Loads::Place::input) continue;
    cores += detail::threads_used(stage) * stage.on_core.value_or(1);
  }
  if (device_load() <= 0) return;
  verdict.cores_to_feed = cores / device_load();
  if (*verdict.cores_to_feed < 0.05) return;
  verdict.remarks.push_back(fmt::format(
      "Feeding the devices at full speed takes about {:.1f} cores{}; the run has {} thread{}.",
      *verdict.cores_to_feed, report_->devices[0].is_host ? " besides those that compute" : "",
      report_->threads, report_->threads == 1 ? "" : "s"));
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
  add_cores_to_feed(*verdict);
  add_remark_on_size(*verdict);
  return *verdict;
}

/// No cure on the CPU would gain as much as the GPU.
Verdict for_unused_gpu(const std::string& problem, const Verdict& on_cpu) {
  const std::size_t end = std::min(problem.find("; "), problem.size());
  std::string cure = problem.substr(std::min(end + 2, problem.size()));
  if (!cure.empty()) cure = "The cure: " + cure + ".";
  Verdict verdict{
      on_cpu.bottleneck,
      "The run used the CPU, because the GPU cannot be used: " + problem.substr(0, end) + ".",
      cure};
  if (!on_cpu.cause.empty()) verdict.remarks.push_back("On the CPU: " + on_cpu.cause);
  return verdict;
}

}  // namespace

Verdict judge(const GraphReport& report) {
  const Diagnosis diagnosis(report);
  const bool has_devices = !report.devices.empty() && report.devices[0].seconds > 0;
  Verdict verdict = has_devices ? diagnosis.of_devices() : diagnosis.of_stages();
  for (const DeviceReport& device : report.devices) {
    if (!device.gpu_problem.empty()) return for_unused_gpu(device.gpu_problem, verdict);
  }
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
