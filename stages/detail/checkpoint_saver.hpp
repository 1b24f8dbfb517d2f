#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <optional>

#include <millrace/stages/checkpoint.hpp>
#include <millrace/stages/run_folder.hpp>
#include <millrace/stages/step.hpp>

namespace millrace::detail {

/// Puts states into a run folder and prunes it. What the disk refuses, it keeps for another try.
/// One thread at a time writes; any may ask `is_retry_due`.
class CheckpointSaver {
 public:
  /// Called only for a state that is needed, since arranging a large one takes seconds.
  using LazyState = std::function<ModelState()>;

  CheckpointSaver(RunFolder folder, int keep, std::optional<SaveBudget> budget);

  /// A failure of the disk is thrown only for the step that ends the run.
  void save(const Step& step, LazyState state);

  /// Call it for every step. Whether this is the first, and ends a run that is saved there already.
  bool repeats_start(const Step& step);

  bool is_retry_due() const { return Clock::now() >= retry_at_.load(); }
  void retry();

  /// Writes a best that still waits, as one does when training fails.
  void finish();

 private:
  using Clock = std::chrono::steady_clock;

  /// The flags are cleared as the files are written.
  struct Save {
    LazyState state;
    std::int64_t step = 0;
    bool is_best = false;
    bool is_numbered = false;
  };

  bool is_over_budget(const Ticket& ticket);
  void write(Save& save) const;
  void prune(std::int64_t step) const;
  void settle();

  RunFolder folder_;
  int keep_;
  bool has_begun_ = false;
  std::optional<SaveBudget> budget_;
  /// The best if that is unwritten, else the latest that the disk refused. What was refused is a
  /// copy, so training never waits for it.
  std::optional<Save> owed_;
  Clock::duration pause_{};
  std::atomic<Clock::time_point> retry_at_ = Clock::time_point::max();
  /// When the latest save began and how long it took, and when one was last asked for.
  Clock::time_point saved_at_, asked_at_;
  Clock::duration save_time_{};
};

}  // namespace millrace::detail
