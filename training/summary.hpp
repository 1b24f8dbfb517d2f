#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <millrace/models/scores.hpp>
#include <millrace/pipeline/report.hpp>
#include <millrace/training/inspect.hpp>

namespace millrace {

/// Scores, and what they are of.
struct Results : Scores {
  /// "test", "val", "train" or "all". A set that picked the best epoch is "val".
  std::string split;
  /// The names of `per_class`.
  std::vector<std::string> classes;
  /// Of a regression.
  std::string target;
  /// If not empty: why the scores are not what the user may take them for.
  std::string warning;
};

enum class Status : std::uint8_t { finished, stopped_early, interrupted, failed, running };

/// A run's memory at its peak, in bytes.
struct MemoryNeed {
  /// On each device: the sum of the five below.
  std::int64_t device_bytes = 0;
  /// `model` is the weights, the gradients and the optimizer's state.
  std::int64_t model = 0, activations = 0, batches = 0, resident = 0, workspace = 0;
  /// Of this process: the pinned batches and the snapshots below, and CPU replicas. It leaves out
  /// the program, the data set, --cache and the samples on their way.
  std::int64_t host_bytes = 0;
  std::int64_t host_batches = 0, snapshots = 0;
};

/// What summary.json holds (see docs/reference/runs.md).
struct Summary {
  /// A run of `profile --scaling` on some of the devices.
  struct Scaling {
    int devices = 0;
    std::int64_t batch_size = 0;
    /// In the report's unit a second.
    double rate = 0;
    /// Over one device, and the same for each device.
    double speed_up = 0, efficiency = 0;
    double busy = 0;
    std::string bottleneck;
  };

  /// A run of `profile --try`, with the arguments of some cures.
  struct Trial {
    /// As in `Cure`.
    std::vector<std::string> arguments, preparation;
    bool changes_results = false;
    /// In the report's unit a second.
    double rate = 0;
    /// For a shell: the preparation, then the profile's command with the arguments.
    std::string command;
  };

  /// As forecast before the run. That of `profile` is for `train` with the same options.
  struct Memory {
    /// None if the model cannot run without a device.
    std::optional<MemoryNeed> need;
    /// On the devices and the host; for a plain sim:N, on an A100.
    bool fits = false;
    /// Only `profile` sets these. The batch is over all devices, and 0 if none fits.
    std::optional<std::int64_t> largest_batch;
    std::string text;
  };

  Status status = Status::failed;
  std::string error;
  /// Why earlier starts of the run failed.
  std::vector<std::string> earlier_errors;
  std::string app;
  std::string data;
  std::string warning;
  std::filesystem::path folder;
  std::int64_t steps = 0;
  std::int64_t epochs = 0;
  /// Over all devices. Only `profile` sets it.
  std::int64_t batch_size = 0;
  double samples_per_second = 0;
  /// For text, without padding.
  std::optional<double> tokens_per_second;
  /// The checkpoint that `val` and `test` are of, within the folder.
  std::string evaluated;
  std::optional<Results> val, test;
  /// Why each sample that was left out was.
  std::vector<std::string> skipped;
  GraphReport report;
  std::vector<Scaling> scaling;
  /// The first has no cure. The two numbers are places in it.
  std::vector<Trial> trials;
  std::size_t best = 0, best_with_same_results = 0;
  /// Only `train` sets it.
  std::optional<DataDescription> dataset;
  /// False after a start that trained no step, if the folder's summary.json has other results.
  bool is_stored = true;
  Memory memory;
  /// Whether `val` and `test` are of the checkpoint's average of the weights.
  bool is_of_average = false;

  std::string evaluated_in_words() const {
    return (is_of_average ? "the averaged weights in " : "") + evaluated;
  }
};

std::string to_json(const Summary& summary);
/// The few lines that end a run.
std::string to_text(const Summary& summary);

}  // namespace millrace
