#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include <millrace/training/verdict/cost_model.hpp>

namespace millrace::detail {
namespace {

constexpr double seconds_of_a_call = 3e-6;

/// How fast a CPU replica computes, against one core. From a small MLP to a ResNet, a second core
/// gives from 1.4 to 1.9 times.
double speed_on(double cores) {
  return cores < 1 ? cores : std::pow(cores, 0.7);
}

bool fills_cores(const GraphReport& report) {
  return report.cores.used > 0.9 * report.cores.available;
}

template <class Map>
auto entry_for(const StageReport& stage, const Map& map, typename Map::mapped_type otherwise) {
  const auto found = map.find(family_of(stage.name));
  return found == map.end() ? otherwise : found->second;
}

}  // namespace

CostModel::CostModel(const GraphReport& report) : report_(&report), loads_(report) {
  if (!report.devices.empty() && report.devices[0].seconds > 0) {
    device_ = &report.devices[loads_.busiest_device()];
  }
  const auto found =
      std::ranges::find(report.stages, report.verdict.bottleneck, &StageReport::name);
  if (found != report.stages.end()) bottleneck_ = &*found;
}

CostModel::Cost CostModel::cost_of(const StageReport& stage, const Change& change) const {
  if (family_of(stage.name) == change.removed) return {};
  // A call that slept and was also pre-empted counts as asleep, so a little sleep means nothing.
  const double asleep = 1 - stage.on_core.value_or(1);
  const bool sleeps = asleep > 0.3 || stage.delay > 0;
  const double waiting = stage.is_async ? std::max(stage.busy - stage.cores, 0.0)
                         : sleeps       ? threads_used(stage) * asleep
                                        : 0;
  // A sleep overshoots.
  const double slept = stage.delay > 0 ? (stage.delay + 150e-6) * stage.items_per_second : 0;
  const double delayed = std::min(slept, waiting);
  const double speed_up = entry_for(stage, change.speed_ups, 1);
  const bool is_undelayed = family_of(stage.name) == change.undelayed;
  const Cost cost{stage.cores / speed_up,
                  ((waiting - delayed) / speed_up) + (is_undelayed ? 0 : delayed)};
  if (loads_.place(stage) != Loads::Place::input || stage.is_async) {
    return {cost.working / change.batch, cost.waiting / change.batch};
  }
  // Where a share is one chunk, a larger one spreads the cost of a call.
  const bool has_whole_shares =
      device_ != nullptr &&
      stage.items_per_second * device_->seconds <
          1.2 * static_cast<double>(device_->steps * std::ssize(report_->devices));
  const double calls =
      has_whole_shares ? std::min(cost.working, seconds_of_a_call * stage.items_per_second) : 0;
  return {cost.working - calls + (calls / change.batch), cost.waiting};
}

int CostModel::concurrency_of(const StageReport& stage, const Change& change) const {
  const bool follows = stage.is_parallel && !stage.is_async;
  return entry_for(stage, change.concurrency,
                   follows ? std::max(stage.concurrency, change.threads) : 1);
}

double CostModel::stage_cores(const Change& change) const {
  double cores = 0;
  for (const StageReport& stage : report_->stages) cores += cost_of(stage, change).working;
  return cores;
}

// Issuing work and passing items on. Idle threads spin for a while, which is no cost.
double CostModel::overhead_cores(const Change& change) const {
  if (device_ != nullptr && device_->is_host) return 0;
  const double rest = std::max(report_->cores.used - stage_cores({}), 0.0) / change.batch;
  return fills_cores(*report_) ? rest : std::min(rest, loop_load(change));
}

double CostModel::cores_after(const Change& change) const {
  if (change.cores > 0) return change.cores;
  return report_->cores.available > 0 ? report_->cores.available : report_->threads;
}

int CostModel::threads_after(const Change& change) const {
  return std::max(change.threads > 0 ? change.threads : report_->threads, 1);
}

CostModel::Cost CostModel::cost_in_pool(const Change& change) const {
  Cost pool;
  for (const StageReport& stage : report_->stages) {
    if (stage.is_async || stage.is_aside || concurrency_of(stage, change) > threads_after(change))
      continue;
    const Cost cost = cost_of(stage, change);
    pool = {pool.working + cost.working, pool.waiting + cost.waiting};
  }
  return pool;
}

double CostModel::loop_load(const Change& change) const {
  std::vector<double> loads;
  for (const StageReport& stage : report_->stages) {
    const Cost cost = cost_of(stage, change);
    loads.push_back(cost.working + cost.waiting);
  }
  return loads_.loop(loads);
}

double CostModel::stage_load(Loads::Place place, const Change& change) const {
  double most = 0;
  for (const StageReport& stage : report_->stages) {
    if (loads_.place(stage) != place || loads_.is_waiting(stage)) continue;
    const Cost cost = cost_of(stage, change);
    most = std::max(most, (cost.working + cost.waiting) / concurrency_of(stage, change));
  }
  return most;
}

double CostModel::input_load(const Change& change) const {
  const Cost pool = cost_in_pool(change);
  return std::max({(stage_cores(change) + overhead_cores(change)) / cores_after(change),
                   (pool.working + pool.waiting) / threads_after(change),
                   stage_load(Loads::Place::input, change)});
}

// The devices wait for the host, though none of its resources is fully used: the time goes to
// hand-overs between threads, which come with each step.
double CostModel::unexplained_load(const Change& change) const {
  const Limit limit = report_->verdict.limit;
  if (bottleneck_ == nullptr || (limit != Limit::launch && limit != Limit::output)) return 0;
  if (family_of(bottleneck_->name) == change.removed) return 0;
  const auto load = [&](const Change& after) {
    const Cost cost = cost_of(*bottleneck_, after);
    return loads_.place(*bottleneck_) == Loads::Place::issuing ? loop_load(after)
                                                               : cost.working + cost.waiting;
  };
  const double left = load({}) > 0 ? load(change) / load({}) : 0;
  if (device_ == nullptr || !device_->is_host || !fills_cores(*report_)) return left;
  // With no core to spare, CPU replicas compute and hand over in turns.
  return device_load(change) + (std::max(1 - device_load({}), 0.0) * left);
}

double CostModel::measured_device_load(const Change& change) const {
  const DeviceReport& device = *device_;
  const Limit limit = report_->verdict.limit;
  const double update = std::min(device.update, device.compute);
  // What compute hid of the all-reduces stays hidden, but for the last bucket's part.
  const double hidden = std::min(device.all_reduce_hidden.value_or(0), 0.99);
  const double transfer = device.all_reduce / (1 - hidden);
  const double exposed =
      std::max((transfer * change.transfer / change.batch) - (transfer * hidden * change.pass),
               device.all_reduce * (1 - hidden) * change.transfer / change.batch / 4);
  // While the host is the limit, its waits also lengthen those for a snapshot and for a peer.
  const bool waits_for_host =
      limit == Limit::input || limit == Limit::launch || limit == Limit::output;
  const double saving = waits_for_host ? 0 : device.checkpoint;
  // No peer computes more than this device, so its wait for one is a cost of each step.
  const double lag = waits_for_host ? std::min(device.slower_replica, 0.1 * device.compute)
                                    : device.slower_replica;
  return ((device.compute - update) * change.pass) + (update / change.batch) + exposed + saving +
         (lag * change.lag / change.batch) +
         (limit == Limit::copy || device.is_host ? device.copy * change.copy : 0);
}

// CPU replicas get the cores that the stages leave, so their measured time says little of their
// work. This finds the work, and then the time that it takes beside the changed stages.
double CostModel::device_load(const Change& change) const {
  if (device_ == nullptr) return 0;
  const double measured = measured_device_load(change);
  if (!device_->is_host || measured <= 0) return measured;
  // Each replica has a thread, and borrows those of the pool in which no stage is asleep.
  const auto speed = [&](const Change& after, double time) {
    const auto replicas = static_cast<double>(report_->devices.size());
    const double threads = threads_after(after);
    const double awake = std::max(1 - (cost_in_pool(after).waiting / time / threads), 0.0);
    const double width = replicas + (std::max(threads - replicas, 0.0) * awake);
    return std::pair(
        speed_on(width),
        speed_on(std::clamp(cores_after(after) - (stage_cores(after) / time), 0.0, width)));
  };
  const double present = measured_device_load({});
  const auto [alone, beside] = speed({}, 1);
  // A replica that waits before each step finds its caches cold.
  const bool is_cold =
      present < 0.7 && report_->verdict.limit != Limit::output && beside > present * alone;
  // A sink that holds the replicas up starts on its next item as it lets them go, so they meet.
  // It then takes one core at most, and no more than its turn of theirs.
  const double meeting =
      std::max(speed({}, std::max(present, std::min(stage_cores({}), 1.0))).second, alone / 2);
  const double done =
      std::min(present * (report_->verdict.limit == Limit::output ? meeting : alone), beside);
  const double work = done * (is_cold ? 0.9 : 1) * measured / present;
  double too_short = 0, enough = 1e3;
  for (int i = 0; i < 50; ++i) {
    const double time = (too_short + enough) / 2;
    (time * speed(change, time).second < work ? too_short : enough) = time;
  }
  return enough;
}

bool CostModel::has_pauses() const {
  return device_ != nullptr && report_->verdict.limit == Limit::input &&
         std::max(input_load({}), device_load({})) < 0.8;
}

std::optional<double> CostModel::rate_after(const Change& change) const {
  const auto loads_after = [&](const Change& after) {
    return std::array{input_load(after), device_load(after), loop_load(after),
                      stage_load(Loads::Place::output, after), unexplained_load(after)};
  };
  const auto present = loads_after({});
  auto loads = loads_after(change);
  // A load above 1 is an error of measurement.
  for (std::size_t i = 0; i < loads.size(); ++i) loads[i] /= std::max(present[i], 1.0);
  // Queues run dry now and then, so an input that sets the pace stays short of a full load.
  const Limit limit = report_->verdict.limit;
  const double reached = std::min(std::max(present[0], present[1]), 1.0);
  if (limit == Limit::input && !change.covers_pauses && reached > 0) loads[0] /= reached;
  const double highest = std::ranges::max(loads);
  if (report_->rate <= 0 || highest < 1e-3) return std::nullopt;
  // Where the devices set the pace, their short waits shrink with their work.
  const bool set_pace = limit == Limit::compute || limit == Limit::slower_replica;
  return report_->rate * (set_pace ? std::min(std::ranges::max(present), 1.0) : 1) / highest;
}

double CostModel::load_when_fed() const {
  Change fed;
  for (const StageReport& stage : report_->stages) {
    if (loads_.place(stage) != Loads::Place::input) continue;
    fed.speed_ups[std::string(family_of(stage.name))] = std::numeric_limits<double>::infinity();
  }
  fed.cores = report_->cores.usable;
  fed.threads = static_cast<int>(std::ceil(fed.cores));
  return device_load(fed);
}

std::optional<double> CostModel::cores_to_feed() const {
  double cores = 0;
  for (const StageReport& stage : report_->stages) {
    if (loads_.place(stage) == Loads::Place::input) cores += stage.cores;
  }
  const double load = load_when_fed();
  return load > 0 ? std::optional(cores / load) : std::nullopt;
}

std::optional<double> CostModel::rate_when_fed() const {
  const double load = load_when_fed();
  return load > 0 && report_->rate > 0 ? std::optional(report_->rate / load) : std::nullopt;
}

double CostModel::cores_in_all() const {
  if (device_ == nullptr || device_->is_host)
    return 2 * std::max<double>(report_->threads, report_->cores.usable);
  return (stage_cores({}) + overhead_cores({})) / std::max(device_load({}), 1e-3) / 0.9;
}

}  // namespace millrace::detail
