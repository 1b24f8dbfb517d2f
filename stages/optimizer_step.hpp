#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <millrace/stages/device_stage.hpp>
#include <millrace/stages/device_work.hpp>

namespace millrace {

/// One replica at the end of a step. In the order of `stream`, the gradients are summed over all
/// replicas and the state holds the step's decision.
struct ReplicaUpdate {
  /// f32, in device memory and in the device's axis order.
  struct ParameterTensors {
    std::string name;
    TensorView weights;
    /// Times the state's `gradient_scale`, they are the clipped means. None if it does not learn.
    TensorView gradients;
  };

  int replica = 0;
  Ticket ticket;
  Stream* stream = nullptr;
  /// An `ops::UpdateState`.
  TensorView state;
  std::vector<ParameterTensors> parameters;
  /// Enqueues `Training::optimizer`, and those of its groups.
  std::function<void()> run_optimizer;
};

/// The `optimizer_step` stage. After a step's last bucket it enqueues the update on every replica.
/// Where clipping and loss scaling allow, each bucket's weights wait only for that bucket's sum.
/// It also enqueues the copies that the host will want: a step's figures, an evaluation's totals,
/// and a snapshot for a marker that saves.
class OptimizerStep : public DeviceStage {
 public:
  using Update = std::function<void(const ReplicaUpdate&)>;

  /// `update`, if given, takes the optimizer's place. Each replica's thread calls it at every step,
  /// also on a GPU, to enqueue work that leaves all replicas with the same weights.
  explicit OptimizerStep(Replicas replicas, Update update = {});

  void start();
  bool admit(const std::vector<Bucket>& buckets) const;
  void operator()(std::vector<Bucket> buckets, const Async<Issued>& out);

 private:
  struct State;

  std::shared_ptr<State> state_;
};

}  // namespace millrace
