#pragma once

#include <exception>
#include <functional>
#include <mutex>
#include <optional>

#include <millrace/pipeline/detail/deadline.hpp>
#include <millrace/pipeline/run_options.hpp>
#include <millrace/stages/run_folder.hpp>
#include <millrace/training/summary.hpp>

namespace millrace::detail {

/// Records in summary.json that a run has failed, when a stuck thread keeps the run from doing so.
class HangGuard {
 public:
  /// `summary` has what is known before the first step. Only rank 0 has a `folder`.
  HangGuard(RunOptions options, std::optional<RunFolder> folder, Summary summary);

  /// The given ones, with an `on_hang` that first records the failure.
  const RunOptions& run_options() const { return options_; }

  /// The run has got this far. Safe from any thread.
  void note(const Position& position);

  /// The run has failed. It hangs unless this is destroyed within the time-out.
  void limit_the_end(const std::exception_ptr& error);

 private:
  void report(const std::exception_ptr& error);

  RunOptions options_;
  std::function<void(const std::exception_ptr&)> on_hang_;
  std::optional<RunFolder> folder_;
  std::mutex mutex_;  // for the summary
  Summary summary_;
  std::once_flag reported_;
  std::optional<Deadline> end_;
};

}  // namespace millrace::detail
