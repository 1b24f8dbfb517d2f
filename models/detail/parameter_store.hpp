#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include <millrace/devices/device.hpp>
#include <millrace/models/detail/layout.hpp>
#include <millrace/models/training.hpp>

namespace millrace::detail {

/// A model's weights, gradients and optimizer state on one device, and their update.
class ParameterStore {
 public:
  /// `training` must outlive the store. Call `load` before relying on any value.
  ParameterStore(std::shared_ptr<Device> device, const Training& training, bool has_peers = true);

  /// The bytes that a store takes on its device, and those of `persistent` among them.
  struct Sizes {
    std::int64_t all, persistent;
  };
  static Sizes sizes(const Training& training, bool has_peers);

  const Layout& layout() const { return layout_; }

  /// Blocks until the state is on the device. What it lacks of the optimizer's starts afresh.
  void load(const ModelState& state);

  /// In the real type. Both give none for no parameter.
  TensorView weights(Parameter parameter) const;
  TensorView wide_weights(Parameter parameter) const;
  /// Within `gradients`, for a part of the layout's statistics.
  ops::Observation observation(const Layout::Range& statistics) const;
  const TensorView& gradients() const { return gradients_; }
  /// f32 [3] within `gradients`.
  TensorView totals() const { return gradients_.slice(0, {ops::AccumulateMetrics::per_class}); }
  /// f32 [1]; none unless the loss is scaled.
  TensorView loss_scale() const;
  /// An `ops::UpdateState`.
  TensorView update_state() const { return parts_.update_state; }

  /// What the replicas sum for a bucket of the layout. This enqueues its rounding, if it has any.
  TensorView send(std::size_t bucket);
  /// Enqueues taking the sums back, for one of the layout's updates.
  void receive(std::size_t update);
  /// Enqueues the decision on a step whose gradients were scaled by 1 / `nominal_count`. It comes
  /// between the first `receive` and the first `apply`, and leaves the rate in device memory.
  /// `group_rates` are those of the layout's groups that have their own state; 0 if it is empty.
  void decide(double learning_rate, std::int64_t nominal_count,
              std::span<const double> group_rates = {});
  /// Enqueues the optimizer's ops for one update, which are the same at every step. The first also
  /// blends the step's observations into the statistics.
  void apply(std::size_t update);
  /// The parts of that, for an update that a stage drives itself.
  void run_optimizer(std::size_t update);
  void blend_statistics();
  /// Enqueues the 16-bit copy of all weights, if there is one.
  void round_weights();

  /// Enqueues moving `Training::average` this far towards the weights.
  void update_average(double weight);
  /// Whether the passes that follow get the average for `weights` and `wide_weights`. A change
  /// enqueues `round_weights`. An update needs it off.
  void show_average(bool shows);

  /// All that a checkpoint needs, as one tensor to copy.
  const TensorView& persistent() const { return persistent_; }

  struct Unpacked {
    /// Views of the copy, which keep it alive.
    ModelState state;
    /// Puts them into PyTorch's axis order, in place. It does not need the store.
    std::function<void()> arrange;
  };
  /// Of a host copy of `persistent`. Each copy serves once.
  Unpacked unpack(const Tensor& copy) const;

 private:
  struct Parts {
    TensorView update_state;
    TensorView weights, average;
    std::vector<std::vector<TensorView>> slots;  // by group, each as long as the group
  };

  void update_range(const Layout::Piece& piece, std::int64_t offset, const Shape& shape);
  Parts parts_of(const TensorView& persistent) const;
  ops::UpdateState resumed(ops::UpdateState update) const;
  const TensorView& shown() const { return shows_average_ ? parts_.average : parts_.weights; }
  bool scales_loss() const { return training_->real == DType::f16; }

  std::shared_ptr<Device> device_;
  const Training* training_;
  Layout layout_;
  /// f32: | update state | weights | group 0's slots | group 1's | ... | average |
  Tensor persistent_;
  Parts parts_;
  bool shows_average_ = false;
  Tensor rounded_;  // the weights in a 16-bit real type
  Tensor gradients_;
  Tensor exchanged_;  // the gradients in bf16, if they travel so
  Tensor sum_squares_;
  /// By group; none where the run's state serves. Each takes the same decisions as the run's, with
  /// its own rate and betas, so it follows from that one and is not saved.
  std::vector<Tensor> own_states_;
};

}  // namespace millrace::detail
