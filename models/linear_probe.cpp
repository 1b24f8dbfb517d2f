#include <cmath>
#include <utility>
#include <vector>

#include <millrace/models/linear_probe.hpp>
#include <millrace/models/parameters.hpp>

namespace millrace {
namespace {

/// Rows with the mean 0 and a mean squared length of 1, whatever the scale of the features. One
/// step size and one penalty then suit every network.
struct Standardized {
  Standardized(std::span<const float> features, std::size_t samples)
      : mean(features.size() / samples), values(features.size()) {
    for (std::size_t i = 0; i < features.size(); ++i) {
      mean[i % mean.size()] += features[i] / static_cast<double>(samples);
    }
    const auto centred = [&](std::size_t i) { return features[i] - mean[i % mean.size()]; };
    double squares = 0;
    for (std::size_t i = 0; i < features.size(); ++i) squares += centred(i) * centred(i);
    if (squares > 0) scale = std::sqrt(static_cast<double>(samples) / squares);
    for (std::size_t i = 0; i < features.size(); ++i) {
      values[i] = static_cast<float>(centred(i) * scale);
    }
  }

  std::vector<double> mean;
  double scale = 1;
  std::vector<float> values;
};

}  // namespace

LinearProbe fit_linear_probe(Device& device, std::span<const float> features,
                             std::span<const std::int32_t> labels, std::int64_t classes) {
  // The loss's curvature is at most 1/2 on such rows, so a step of 2 always converges.
  constexpr float step = 2;
  constexpr float penalty = 0.05F;  // on the summed loss
  constexpr int iterations = 400;

  const Standardized rows(features, labels.size());
  const std::int64_t samples = std::ssize(labels);
  const std::int64_t width = std::ssize(rows.mean);
  const Tensor inputs = device.allocate({samples, width}, DType::f32);
  const Tensor targets = device.allocate({samples}, DType::i32);
  const Tensor logits = device.allocate({samples, classes}, DType::f32);
  const Tensor losses = device.allocate({samples}, DType::f32);
  const Tensor predictions = device.allocate({samples}, DType::i32);
  device.upload(rows.values.data(), inputs);
  device.upload(labels.data(), targets);

  // Nesterov's method: a gradient step from a point ahead of the last weights.
  const Tensor ahead = device.allocate({classes, width}, DType::f32);
  Tensor weights = device.allocate(ahead.shape, DType::f32);
  Tensor next = device.allocate(ahead.shape, DType::f32);
  Stream& stream = device.compute_stream();
  stream.run(ops::Zero{weights});
  stream.run(ops::Zero{ahead});
  const float rate = step / static_cast<float>(samples);
  for (int i = 0; i < iterations; ++i) {
    stream.run(ops::Linear{inputs, ahead, {}, logits});
    stream.run(ops::CrossEntropy{logits, targets, losses, predictions, {logits, -rate}});
    stream.run(ops::Convert{ahead, next, 1 - (rate * penalty)});
    stream.run(ops::LinearParameterGradient{logits, inputs, next, {}, true});
    const float momentum = static_cast<float>(i) / static_cast<float>(i + 3);
    stream.run(ops::Convert{next, ahead, 1 + momentum});
    stream.run(ops::Convert{weights, weights, -momentum});
    stream.run(ops::Add{ahead, weights, ahead});
    std::swap(weights, next);
  }

  LinearProbe probe{host_tensor({classes, width}), host_tensor({classes})};
  device.download(weights, probe.weight.data);
  const std::span<float> values = probe.weight.span<float>();
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] *= static_cast<float>(rows.scale);
    probe.bias.as<float>()[i / width] -= static_cast<float>(values[i] * rows.mean[i % width]);
  }
  return probe;
}

}  // namespace millrace
