#pragma once

#include <chrono>
#include <functional>

#include <millrace/datasets/run_schedule.hpp>

namespace millrace::detail {

/// Stops a run for `SamplerOptions::is_interrupted`, and saves it by `save_every_time`. Ranks vote,
/// so that all do either after the same step; the first rank's clock counts.
class AgreedControl final : public RunControl {
 public:
  /// Call it as the run begins, on every rank.
  explicit AgreedControl(const SamplerOptions& options);

  bool should_stop() override;
  bool should_save() const override { return remote_.ranks ? is_save_agreed_ : is_time_to_save(); }
  void note_step(bool is_saved) override;

 private:
  using Clock = std::chrono::steady_clock;

  bool is_time_to_save() const;

  std::function<bool()> is_interrupted_;
  std::chrono::duration<double> save_every_;
  RemoteDevices remote_;
  Clock::time_point last_save_ = Clock::now();
  bool is_stop_agreed_ = false;
  bool is_save_agreed_ = false;
};

}  // namespace millrace::detail
