#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include <millrace/pipeline/report.hpp>
#include <millrace/training/verdict/loads.hpp>

namespace millrace::detail {

/// What a cure does to a run's costs. The default changes nothing.
struct Change {
  /// By family: how many times as fast a stage's own work becomes. A delay stays as it is.
  std::map<std::string, double, std::less<>> speed_ups;
  /// A family whose delay goes, and one whose whole cost does.
  std::string undelayed, removed;
  std::map<std::string, int, std::less<>> concurrency;
  /// If not 0. Parallel stages follow the threads.
  int threads = 0;
  double cores = 0;
  /// How many times as many samples a step has.
  double batch = 1;
  /// The shares that remain of the devices' time for a sample's forward and backward pass, of an
  /// all-reduce, of a copy, and of the wait for a slower replica.
  double pass = 1, transfer = 1, copy = 1, lag = 1;
  /// Deeper queues hide the input's pauses.
  bool covers_pauses = false;
};

/// Predicts a run's rate after a change, from what each resource spent on the run. A load is the
/// share of the run's time that its work needs a resource for, and the highest sets the pace.
/// Work on the host is reckoned in CPU time, so waiting for a core adds to no cost.
class CostModel {
 public:
  /// The report has its verdict's `bottleneck` and `limit`, and must outlive this.
  explicit CostModel(const GraphReport& report);

  /// Empty if nothing was measured, or nothing would limit the run.
  std::optional<double> rate_after(const Change& change) const;
  /// The cores that the input stages would take to keep the devices busy.
  std::optional<double> cores_to_feed() const;
  /// The rate at which they would then run.
  std::optional<double> rate_when_fed() const;
  /// The cores with all else that the process does.
  double cores_in_all() const;
  /// Whether the devices wait for input although every resource has time to spare.
  bool has_pauses() const;

 private:
  /// What a stage keeps of the run's cores, and of its threads asleep or of its items outstanding.
  struct Cost {
    double working = 0, waiting = 0;
  };

  Cost cost_of(const StageReport& stage, const Change& change) const;
  int concurrency_of(const StageReport& stage, const Change& change) const;
  double stage_cores(const Change& change) const;
  double overhead_cores(const Change& change) const;
  double cores_after(const Change& change) const;
  int threads_after(const Change& change) const;
  /// Of the stages that run on the run's threads.
  Cost cost_in_pool(const Change& change) const;
  double loop_load(const Change& change) const;
  double stage_load(Loads::Place place, const Change& change) const;
  /// Of the cores, the run's threads, and the input stages.
  double input_load(const Change& change) const;
  double unexplained_load(const Change& change) const;
  double device_load(const Change& change) const;
  double measured_device_load(const Change& change) const;
  /// Of the devices, if input cost nothing.
  double load_when_fed() const;

  const GraphReport* report_;
  Loads loads_;
  /// Null if there are no devices.
  const DeviceReport* device_ = nullptr;
  const StageReport* bottleneck_ = nullptr;
};

}  // namespace millrace::detail
