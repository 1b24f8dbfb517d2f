#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <millrace/pipeline/stage.hpp>

namespace millrace {

/// Where a stage's time went. The three shares add up to 1. For a parallel stage they are means
/// over its concurrency; an asynchronous stage is busy while any item is outstanding.
struct StageReport {
  struct Seconds {
    double mean = 0, median = 0, p90 = 0, p99 = 0;
  };

  std::string name;
  std::int64_t items = 0;
  double busy = 0;
  /// Waiting for input, or for a thread.
  double starved = 0;
  /// Waiting for room downstream, or for a buffer.
  double blocked = 0;
  /// The most items that any edge into the stage has held.
  int peak_queued = 0;

  /// The stages that feed it, and those that feed back to it.
  std::vector<std::string> inputs, feedback;
  bool is_async = false;
  /// Whether it may work on several items at once, and on how many it did in the end.
  bool is_parallel = false;
  int concurrency = 1;
  double items_per_second = 0;
  /// The rate if it never had to wait.
  double reachable_per_second = 0;
  /// For one item.
  Seconds seconds;
  /// The share of its working time that its thread ran; the rest went to a disk or a lock.
  std::optional<double> on_core;
  /// The cores that its calls kept at work, by their CPU time. Waiting for a core does not count.
  double cores = 0;
  /// As `StageOptions::waits`; and whether its calls did get threads of their own.
  bool may_wait = false, is_aside = false;
  /// Its concurrency does not follow the run's threads.
  bool is_fixed = false;
  /// What `RunOptions::delays` added to each item, in seconds.
  double delay = 0;
  /// Of each edge into the stage, and the mean share of that in use.
  int capacity = 0;
  double queue_fill = 0;
  /// Its buffers, and the most that has waited on its edges.
  std::int64_t bytes = 0;

  /// As in `StageOptions`. A stage's `report` may change them.
  StageRole role = StageRole::none;
  std::vector<Cure> cures;
  std::function<std::vector<Cure>()> find_cures;
  StoreReport store;

  /// Whether most of its time goes to waiting for blocks.
  bool waits_for_store() const {
    return store.waiting_seconds > 0.5 * seconds.mean * static_cast<double>(items);
  }
};

/// Where a device's time went: shares of the time since the warm-up, which add up to 1.
struct DeviceReport {
  std::string name;
  double compute = 0;
  /// Idle, by cause.
  double input = 0, copy = 0, launch = 0, all_reduce = 0, slower_replica = 0, checkpoint = 0;
  /// Idle while the host had yet to take the results of finished steps.
  double output = 0;
  /// The part of `compute` that went to the optimizer.
  double update = 0;
  /// The stage that most of `input` leads back to; empty for none.
  std::string input_stage;
  /// The share of the all-reduces' time that compute hid.
  std::optional<double> all_reduce_hidden;
  /// From 0 to 1, as the driver measures it.
  std::optional<double> utilisation;
  /// The time that these are shares of, and the optimizer steps in it.
  double seconds = 0;
  std::int64_t steps = 0;
  /// It computes on the cores that also run the stages.
  bool is_host = false;
  /// If it stands in for a GPU that cannot be used: "cause; cure".
  std::string gpu_problem;
};

/// Who had the cores that the process may run on, as means over the run.
struct CoreReport {
  /// Within the affinity mask, and the container's quota.
  double usable = 0;
  /// By this process; and what other processes, or a hypervisor, left of `usable`.
  double used = 0, available = 0;
  /// The share of the time in which the container ran into its quota.
  double throttled = 0;
};

/// What the devices mostly wait for, as in `DeviceReport`. Without devices, it is `input`.
enum class Limit : std::uint8_t {
  compute,
  input,
  copy,
  launch,
  all_reduce,
  slower_replica,
  output
};

/// Why a run has fewer cores than it could use.
enum class CoreShortage : std::uint8_t { none, contended, throttled };

/// What limits a run, in plain words.
struct Verdict {
  /// A stage's name.
  std::string bottleneck;
  /// What holds the run back.
  std::string cause;
  Limit limit = Limit::input;
  CoreShortage shortage = CoreShortage::none;
  /// The best first. There may be none.
  std::vector<Cure> cures;
  /// In `GraphReport::unit` a second, with the bottleneck gone.
  std::optional<double> predicted_rate;
  /// The cores that the input stages would take to keep the devices busy.
  std::optional<double> cores_to_feed;
  /// The same for the bytes a second from a store, over all hosts.
  std::optional<double> bandwidth_to_feed;
  /// Further sentences, such as whether more devices would help.
  std::vector<std::string> remarks;
};

/// A piece of work, in seconds since the run began.
struct Span {
  /// One of a stage's concurrent calls, or a device's stream. The spans of one track do not
  /// overlap.
  std::string track;
  std::string name;
  double begin = 0, end = 0;
};

struct Curve {
  /// Curves of one chart share their axes.
  std::string chart, name, x_name;
  std::vector<std::pair<double, double>> points;
};

struct GraphReport {
  double seconds = 0;
  std::vector<StageReport> stages;
  int threads = 0;
  CoreReport cores;
  /// The whole graph's pace: samples or tokens a second if it trains, and else items into its last
  /// stage.
  double rate = 0;
  std::string unit = "items";
  std::vector<DeviceReport> devices;
  /// The devices' times are modelled, not measured.
  bool is_simulated = false;
  Verdict verdict;
  std::vector<Curve> curves;
  /// With `RunOptions::traces`.
  std::vector<Span> spans;
  std::chrono::steady_clock::time_point began;

  /// Null if there is none of that name.
  StageReport* find(std::string_view name) {
    for (StageReport& stage : stages) {
      if (stage.name == name) return &stage;
    }
    return nullptr;
  }
};

}  // namespace millrace
