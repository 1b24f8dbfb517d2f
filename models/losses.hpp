#pragma once

#include <functional>
#include <map>
#include <vector>

#include <millrace/devices/device.hpp>
#include <millrace/models/tape.hpp>

namespace millrace {

struct LossTensors {
  TensorView outputs;      // real [rows, width]
  TensorView targets;      // as the batch has them
  TensorView losses;       // f32 [rows], to fill
  TensorView predictions;  // i32 [rows], to fill; none unless the targets are i32 classes
  /// Its output is none outside training. Both of its factors apply in any precision.
  ops::LossGradient gradient;
  /// `Model::vocabulary`. If it is not 0, the gradient's output is `outputs` itself.
  std::int64_t vocabulary = 0;
};

/// Computes each row's loss, and their gradient. The run takes the mean over all replicas' rows.
/// The tape gives the stream and scratch memory. `CustomLoss` is the easier way to write one.
using Loss = std::function<void(Tape& tape, const LossTensors& tensors)>;

/// Targets are i32 classes, and a negative one marks padding. Evaluation is never smoothed.
struct CrossEntropy {
  float label_smoothing = 0;

  void operator()(Tape& tape, const LossTensors& tensors) const;
};

/// `CrossEntropy`, in training times the weight of each row's class. The mean is over the rows, and
/// not over their weights as in PyTorch, so it does not depend on how a batch is dealt.
class WeightedCrossEntropy {
 public:
  /// `devices` are those of the run, which each get a copy of the weights.
  WeightedCrossEntropy(const Devices& devices, const std::vector<float>& class_weights,
                       float label_smoothing = 0);

  void operator()(Tape& tape, const LossTensors& tensors) const;

 private:
  std::map<const Stream*, Tensor> weights_;  // f32 [classes, 1]
  float label_smoothing_;
};

/// Targets are f32, one for each output.
struct MeanSquaredError {
  void operator()(Tape& tape, const LossTensors& tensors) const;
};

/// A loss of your own, in f32 whatever the precision. This scales the gradient and predicts the
/// classes, so `compute` does neither.
struct CustomLoss {
  struct Tensors {
    TensorView outputs;  // f32 [rows, width]
    TensorView targets;  // as the batch has them; leave a row with a negative class alone
    // To fill. Both hold zeros.
    TensorView losses;    // f32 [rows]
    TensorView gradient;  // f32 [rows, width]: of each row's loss by its outputs
  };

  std::function<void(Stream& stream, const Tensors& tensors)> compute;

  void operator()(Tape& tape, const LossTensors& tensors) const;
};

}  // namespace millrace
