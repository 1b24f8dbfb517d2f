#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include <millrace/pipeline/report.hpp>

namespace millrace::detail {

/// "prefetch" for "prefetch[1]".
std::string_view family_of(const StageReport& stage);

/// The threads that a stage kept at work, on average.
double threads_used(const StageReport& stage);

/// How near to their limits a report's stages ran. A load is a share of the run's time, so the run
/// could go faster by its inverse at most. The report must outlive this.
class Loads {
 public:
  /// Relative to the stages that compute on devices. Without those, all stages are `input`.
  enum class Place : std::uint8_t { input, issuing, output };

  explicit Loads(const GraphReport& report);

  Place place(const StageReport& stage) const { return places_[index_of(stage)]; }
  /// The stage there that limits the flow most; null if there is none.
  const StageReport* busiest(Place place) const;

  // These leave out the family of `without`.

  /// Of the run's threads.
  double pool(const StageReport* without = nullptr) const;
  /// Stages in a feedback loop take turns, so their loads add up.
  double loop(const StageReport* without = nullptr) const;
  /// The highest of those two, and of any stage that more threads would not help.
  double highest(const StageReport* without = nullptr) const;

 private:
  std::size_t index_of(const StageReport& stage) const { return &stage - report_->stages.data(); }
  /// The heaviest path from `first` to each stage, both included; negative if there is none.
  std::vector<double> paths_from(std::size_t first, const StageReport* without) const;
  /// Whether it sleeps so much that it was given threads of its own.
  bool is_aside(const StageReport& stage) const { return stage.concurrency > report_->threads; }
  bool is_waiting(const StageReport& stage) const;

  const GraphReport* report_;
  std::vector<std::vector<std::size_t>> inputs_, feedback_;
  std::vector<Place> places_;
};

}  // namespace millrace::detail
