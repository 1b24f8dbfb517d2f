#pragma once

#include <string>
#include <vector>

#include <millrace/stages/run_folder.hpp>
#include <millrace/training/detail/description_json.hpp>
#include <millrace/training/summary.hpp>

namespace millrace::detail {

/// Keeps a run folder's config.toml and summary.json true from one start to the next.
class RunRecord {
 public:
  /// For a run with no earlier start.
  RunRecord() = default;
  /// Reads what the earlier starts have left.
  explicit RunRecord(const RunFolder& folder);

  /// Whether a start has ended with this step, by itself and with its last evaluation done.
  bool has_ended_at(std::int64_t steps) const;
  /// Whether it has the same status, steps and scores, apart from those that `summary` lacks.
  bool agrees_with(const Summary& summary) const;
  /// Why earlier starts failed.
  std::vector<std::string> errors() const;
  /// Those, and why samples were skipped.
  std::vector<std::string> faults() const;

  /// Stores the options, and that the run is under way.
  static void begin(const RunFolder& folder, const std::string& config, Summary summary);
  /// After a start that was cut short with no step trained: puts the earlier options back, and the
  /// summary of a run that had ended. Returns whether it did that too. Never throws.
  bool take_back(const RunFolder& folder, std::int64_t steps) const;

 private:
  std::string config_, summary_;
  Json stored_ = Json::object();
};

}  // namespace millrace::detail
