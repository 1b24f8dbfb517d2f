#include <millrace/devices/backend/warm_up.hpp>
#include <millrace/devices/sequence_ops.hpp>
#include <millrace/models/losses.hpp>

namespace millrace {
namespace {

// A recorded pass has its factor on the device, and its warm-up may not. Both take the same
// memory.
void apply_loss_factors(Tape& tape, const TensorView& plain, const ops::LossGradient& gradient) {
  Stream& stream = tape.stream();
  const Tensor factor = tape.take({1}, DType::f32);
  if (gradient.loss_scale) {
    stream.run(ops::Convert{gradient.loss_scale, factor, gradient.scale});
  } else {
    stream.run(ops::Zero{factor});
    stream.run(ops::Convert{factor, factor, 0, gradient.scale});
  }
  stream.run(ops::Binary{plain, factor, plain, ops::BinaryFunction::multiply});
  stream.run(ops::Convert{plain, gradient.output});
}

}  // namespace

void CrossEntropy::operator()(Tape& tape, const LossTensors& tensors) const {
  tape.stream().run(
      ops::CrossEntropy{tensors.outputs, tensors.targets.reshaped(tensors.losses.shape),
                        tensors.losses, tensors.predictions, tensors.gradient,
                        tensors.gradient.output ? label_smoothing : 0, tensors.vocabulary});
}

WeightedCrossEntropy::WeightedCrossEntropy(const Devices& devices,
                                           const std::vector<float>& class_weights,
                                           float label_smoothing)
    : label_smoothing_(label_smoothing) {
  for (const auto& device : devices) {
    const Tensor weights = device->allocate({std::ssize(class_weights), 1}, DType::f32);
    if (device->kind() != DeviceKind::simulated) device->upload(class_weights.data(), weights);
    weights_[&device->compute_stream()] = weights;
  }
}

void WeightedCrossEntropy::operator()(Tape& tape, const LossTensors& tensors) const {
  if (!tensors.gradient.output) return CrossEntropy{}(tape, tensors);
  Stream& stream = tape.stream();
  const std::int64_t rows = tensors.outputs.shape[0];
  const std::int64_t classes = tensors.outputs.shape[1];
  const Tensor gradient = tape.take({rows, classes}, DType::f32);
  stream.run(ops::Convert{tensors.outputs, gradient});
  stream.run(ops::CrossEntropy{gradient,
                               tensors.targets.reshaped({rows}),
                               tensors.losses,
                               tensors.predictions,
                               {gradient},
                               label_smoothing_});

  // A dry run has a stream of its own, and reads nothing.
  const bool is_dry = backend::WarmUp::is_on() && !weights_.contains(&stream);
  const Tensor weights = tape.take({rows}, DType::f32);
  stream.run(ops::Embedding{tensors.targets.reshaped({rows, 1}),
                            is_dry ? weights_.begin()->second : weights_.at(&stream),
                            {},
                            weights.reshaped({rows, 1, 1})});
  // Padding has the loss 0, and has just been given NaN for a weight.
  stream.run(ops::ReluGradient{tensors.losses, weights, weights});
  constexpr auto times = ops::BinaryFunction::multiply;
  stream.run(ops::Binary{tensors.losses, weights, tensors.losses, times});
  stream.run(ops::Binary{gradient, weights.reshaped({rows, 1}), gradient, times});
  apply_loss_factors(tape, gradient, tensors.gradient);
}

void MeanSquaredError::operator()(Tape& tape, const LossTensors& tensors) const {
  tape.stream().run(ops::MeanSquaredError{tensors.outputs,
                                          tensors.targets.reshaped(tensors.outputs.shape),
                                          tensors.losses, tensors.gradient});
}

void CustomLoss::operator()(Tape& tape, const LossTensors& tensors) const {
  Stream& stream = tape.stream();
  if (tensors.predictions) {
    LossTensors predicting = tensors;
    predicting.gradient = {};
    CrossEntropy{}(tape, predicting);
  }
  const Tensor outputs = tape.take(tensors.outputs.shape, DType::f32);
  const Tensor gradient = tape.take(outputs.shape, DType::f32);
  stream.run(ops::Convert{tensors.outputs, outputs});
  stream.run(ops::Zero{tensors.losses});
  stream.run(ops::Zero{gradient});
  compute(stream, {outputs, tensors.targets, tensors.losses, gradient});
  if (tensors.gradient.output) apply_loss_factors(tape, gradient, tensors.gradient);
}

}  // namespace millrace
