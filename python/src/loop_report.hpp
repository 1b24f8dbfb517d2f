#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <millrace/pipeline/report.hpp>
#include <millrace/training/verdict.hpp>

namespace millrace::python {

/// What Python has measured of the user's loop, over all epochs.
struct LoopTimes {
  double seconds = 0, waited = 0;
  std::int64_t samples = 0, batches = 0;
  /// Of the `python` stage, wherever it ran.
  double python_seconds = 0, python_cpu_seconds = 0;
  /// Its processes; 0 if it ran within the loop's own wait.
  int workers = 0;
  /// This rank's share of the machine.
  double cores = 1;
};

/// The graphs of a loader's epochs, as one.
class EpochReports {
 public:
  void add(const GraphReport& epoch);

  /// With the user's loop as its one device, and judged. Empty before the first batch. `more` has
  /// no text if those threads are in force.
  std::optional<GraphReport> with_loop(const LoopTimes& loop, const MoreThreads& more,
                                       std::vector<Cure> decode_cures) const;

 private:
  GraphReport mean_;
};

}  // namespace millrace::python
