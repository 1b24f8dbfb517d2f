#pragma once

#include <concepts>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include <millrace/models/constant.hpp>
#include <millrace/models/scores.hpp>

namespace millrace {

/// The first output and the first target, but for the named ones.
struct LossTensors {
  TensorView outputs;      // real [rows, width]
  TensorView targets;      // as the batch has them
  TensorView losses;       // f32 [rows], to fill
  TensorView predictions;  // i32 [rows], to fill; none unless the task is `classes`
  /// Its output is none outside training. Both of its factors apply in any precision.
  ops::LossGradient gradient;
  /// `Model::vocabulary`. If it is not 0, the gradient's output is `outputs` itself.
  std::int64_t vocabulary = 0;
  /// As the model gave them, and as the batch has them.
  NamedValues named_outputs, named_targets;
  /// f32 [rows] with `Training::mixing`, and else none. The caller applies them to `losses` and to
  /// the gradient's output, so only a loss that leaves its gradient to the tape needs them.
  TensorView row_weights;
};

/// Computes each row's loss, and their gradient. The run takes the mean over all replicas' rows.
/// The tape gives the stream and scratch memory. `ComposedLoss` and `CustomLoss` are the easier
/// ways to write one.
struct Loss : std::function<void(Tape& tape, const LossTensors& tensors)> {
  Loss() = default;
  /// Takes over a member `task`.
  template <std::convertible_to<function> Function>
  Loss(const Function& loss) : function(loss) {  // NOLINT(google-explicit-constructor)
    if constexpr (requires { Task{loss.task}; }) task = loss.task;
  }

  /// If none, i32 targets are classes, and others are values.
  std::optional<Task> task;

  Task task_for(DType targets) const {
    return task.value_or(targets == DType::i32 ? Task::classes : Task::values);
  }
};

/// Over the outputs' last axis, so a row may be a sample, a token or a pixel. Targets are i32
/// classes, where a negative one marks padding, or each row's probabilities. Evaluation is never
/// smoothed.
struct CrossEntropy {
  static constexpr Task task = Task::classes;

  float label_smoothing = 0;

  void operator()(Tape& tape, const LossTensors& tensors) const;
};

/// PyTorch's `BCEWithLogitsLoss`. Targets are u8 or real, from 0 to 1, one for each output.
struct BinaryCrossEntropy {
  static constexpr Task task = Task::labels;

  /// What a present label's loss is multiplied by: one number, or one for each label.
  Constant pos_weight;

  void operator()(Tape& tape, const LossTensors& tensors) const;
};

/// `CrossEntropy`, in training times the weight of each row's class. The mean is over the rows, and
/// not over their weights as in PyTorch, so it does not depend on how a batch is dealt.
class WeightedCrossEntropy {
 public:
  static constexpr Task task = Task::classes;

  /// `devices` are those of the run, which each get a copy of the weights.
  WeightedCrossEntropy(const Devices& devices, const std::vector<float>& class_weights,
                       float label_smoothing = 0);

  void operator()(Tape& tape, const LossTensors& tensors) const;

 private:
  Constant weights_;
  float label_smoothing_;
};

/// Targets are f32, one for each output.
struct MeanSquaredError {
  void operator()(Tape& tape, const LossTensors& tensors) const;
};

/// A loss of any outputs and targets, written with functions that the tape takes back.
struct ComposedLoss {
  /// Outputs and 16-bit targets come in f32. It returns f32 [samples, ...]. If that starts with the
  /// first output's axes but its last, each row's loss is the mean over the rest. Else each row has
  /// the mean of its sample.
  std::function<Value(Tape& tape, const NamedValues& outputs, const NamedValues& targets)> compute;
  /// With `classes`, a row whose class is negative counts for nothing.
  Task task = Task::values;

  void operator()(Tape& tape, const LossTensors& tensors) const;
};

/// A loss with kernels of your own, in f32 whatever the precision. This scales the gradient and
/// predicts the classes, so `compute` does neither.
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
