#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include <millrace/models/detail/captured_graph.hpp>
#include <millrace/models/detail/device_tape.hpp>
#include <millrace/models/detail/output_layout.hpp>
#include <millrace/models/detail/parameter_store.hpp>

namespace millrace::detail {

/// A replica's share of a batch, on its device. It has no tensors if the share is empty.
struct BatchTensors {
  NamedTensors inputs;   // each [samples, ...]
  NamedTensors targets;  // each [samples, ...]
  TensorView keys;       // i64 [samples]
};

/// One copy for each tensor of `to`. Throws an `Error` that names one which `from` lacks, or has in
/// another size.
void copy_batch(Stream& stream, const BatchTensors& from, const BatchTensors& to);

/// One device's copy of a model. Every call enqueues on the device's compute stream.
class Replica {
 public:
  /// `training` must outlive the replica.
  Replica(const std::shared_ptr<Device>& device, const Training& training, bool has_peers = true);

  /// Ends the warm-up: from here on, shared statistics are summed with the other replicas.
  void meet_peers(bool is_first);

  /// Records the updates, and the passes of these batches, which must have been warmed up. From
  /// then on a batch of the same shape is copied into that one's memory, and its pass is replayed.
  /// If this throws, the replica goes on without recordings.
  void record(const std::vector<BatchTensors>& trained, const std::vector<BatchTensors>& evaluated,
              const TensorView& totals);

  ParameterStore& store() { return store_; }
  const ParameterStore& store() const { return store_; }

  /// A step is `begin_step`, then for each micro-batch `forward` and `backward`. For the last one,
  /// call `backward_through` for each bucket in turn instead of `backward`.
  void begin_step(std::int64_t step = 0) {
    opens_step_ = true;
    step_ = step;
  }
  /// `nominal_count` is about the whole step's number of targets; `update` corrects the rest.
  void forward(const BatchTensors& batch, std::int64_t nominal_count);
  void backward();
  /// Goes on until this bucket of the layout is final, and returns what the replicas must sum.
  TensorView backward_through(std::size_t bucket);
  /// Each of the layout's updates in turn, after the whole pass and once its buckets are summed.
  void update(std::size_t part, double learning_rate, std::int64_t nominal_count,
              std::span<const double> group_rates = {});

  /// The shape of an evaluation's totals, as `scores_from` takes them. 0 counts no class by itself.
  static Shape totals_for(std::int64_t classes);
  /// Every evaluation from here on also leaves its outputs in this f32 tensor, as `predict` does.
  void keep_outputs_in(const TensorView& room) { kept_outputs_ = room; }
  /// Adds the batch to `totals`.
  void evaluate(const BatchTensors& batch, const TensorView& totals, bool of_average = false);
  /// The outputs in f32, one after the other, with any columns that pad a vocabulary.
  Tensor predict(const BatchTensors& batch, OutputLayout* layout = nullptr,
                 bool of_average = false);
  /// The last axis of the first output, once a pass has run.
  std::int64_t columns() const { return columns_; }

 private:
  /// The first pass of a step overwrites the gradients, and later ones add to them.
  enum class Role : std::uint8_t { opens_step, accumulates, evaluates, evaluates_average };

  struct RecordedPass {
    Role role;
    BatchTensors batch;
    TensorView totals;
    CapturedGraph forward;
    std::vector<CapturedGraph> backward;  // by bucket
  };

  /// Null if there is no such recording. Else it copies the batch to where that one reads it.
  const RecordedPass* cue(Role role, const BatchTensors& batch, const TensorView& totals);
  void set_gradient_scale(float scale);
  void load_mix(const TensorView& input);
  void finish_bucket(std::size_t bucket);

  void run_forward(Role role, const BatchTensors& batch, float scale, const TensorView& times);
  void run_backward(std::size_t bucket);
  void run_evaluation(const BatchTensors& batch, const TensorView& totals);
  NamedValues run_model(const BatchTensors& batch, bool is_training);
  void widen_into(const NamedTensors& room, const NamedValues& outputs);
  /// Returns the rows' classes, if they have any.
  Tensor score(const NamedValues& outputs, const NamedTensors& targets,
               const ops::LossGradient& gradient, const TensorView& totals);

  Device* device_;
  const Training* training_;
  ParameterStore store_;
  DeviceTape tape_;
  TensorView kept_outputs_;
  std::int64_t columns_ = 0;
  bool is_first_ = true;
  bool opens_step_ = true;
  std::int64_t step_ = 0;
  std::optional<Mixer> mixer_;  // from the first training pass on, if the run mixes

  std::vector<RecordedPass> recorded_passes_;
  std::vector<CapturedGraph> recorded_updates_;
  const RecordedPass* replaying_ = nullptr;  // the training pass under way, unless that is eager
  /// f32 [1]: what a recorded loss multiplies its gradient by, which a short batch changes.
  Tensor gradient_scale_;
  float scale_on_device_ = 0;
};

}  // namespace millrace::detail
