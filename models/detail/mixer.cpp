#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <utility>

#include <millrace/devices/random.hpp>
#include <millrace/models/detail/mixer.hpp>
#include <millrace/models/functions/parts.hpp>

namespace millrace::detail {
namespace {

using ops::BinaryFunction;

// Bailey's polar method gives Student's t with 2 alpha degrees of freedom, which maps onto
// Beta(alpha, alpha).
double symmetric_beta(Random& random, double alpha) {
  const double radius = std::sqrt(std::expm1(-std::log(1 - random.uniform()) / alpha));
  const double slope = radius * std::cos(2 * std::numbers::pi * random.uniform());
  return (1 + std::sin(std::atan(slope))) / 2;
}

/// The first pixel and the length, after clipping, of a box's side around a uniform centre.
std::pair<std::int64_t, std::int64_t> draw_side(Random& random, double share, std::int64_t size) {
  const auto centre = static_cast<std::int64_t>(random.below(size));
  const auto half = static_cast<std::int64_t>(share / 2 * static_cast<double>(size));
  const std::int64_t first = std::max<std::int64_t>(centre - half, 0);
  return {first, std::min(centre + half, size) - first};
}

/// [samples, elements]: each sample's partner in its place.
Tensor partners_of(Tape& tape, const TensorView& values) {
  const std::int64_t samples = values.shape[0];
  const std::int64_t each = values.elements() / samples;
  Tensor partners = tape.take({samples, each}, values.type);
  const auto copy = [&](std::int64_t count, std::int64_t from, std::int64_t to) {
    if (count == 0) return;
    const ops::Strides strides{2 * each, 1};
    tape.stream().run(ops::StridedCopy{
        values, partners, {count, each}, {strides, from * each}, {strides, to * each}});
  };
  copy(samples / 2, 0, 1);
  copy(samples / 2, 1, 0);
  copy(samples % 2, samples - 1, samples - 1);
  return partners;
}

/// f32 [samples, 1]: 1 if both classes of the sample's pair count, and else 0.
Tensor whole_pairs(Tape& tape, const TensorView& classes) {
  Tensor counts = tape.take({classes.elements(), 1}, DType::f32);
  tape.stream().run(ops::Convert{classes, counts, 1, 1});
  tape.stream().run(ops::Unary{counts, counts, {ops::UnaryFunction::clamp, 0, 1}});
  return combined(tape, BinaryFunction::multiply, counts, partners_of(tape, counts));
}

}  // namespace

Mix draw_mix(const Mixing& mixing, std::uint64_t seed, std::int64_t step, std::int64_t height,
             std::int64_t width) {
  Random random = random_for(seed, RandomUse::mixing).fork(step);
  const bool cuts = mixing.mixup == 0 || (mixing.cutmix > 0 && random.below(2) == 0);
  const double drawn = symmetric_beta(random, cuts ? mixing.cutmix : mixing.mixup);
  if (!cuts) {
    const auto weight = static_cast<float>(std::min(drawn, 1 - drawn));
    return {.outside = weight, .weight = weight};
  }
  const auto [top, rows] = draw_side(random, std::sqrt(drawn), height);
  const auto [left, columns] = draw_side(random, std::sqrt(drawn), width);
  const float area = static_cast<float>(rows * columns) / static_cast<float>(height * width);
  const float inside = area > 0.5F ? 0 : 1;
  return {top, left, rows, columns, inside, 1 - inside, std::min(area, 1 - area)};
}

Mixer::Mixer(Device& device, const Shape& sample) : width_(sample.rank() > 1 ? sample[1] : 1) {
  const std::int64_t height = sample.rank() > 1 ? sample[0] : 1;
  const auto zeros = [&](const Shape& shape) {
    Tensor tensor = device.allocate(shape, DType::f32);
    device.compute_stream().run(ops::Zero{tensor});
    return tensor;
  };
  mask_ = zeros({height, sample.elements() / height});
  box_rows_ = zeros({height, 1});
  box_line_ = zeros({mask_.shape[1]});
  weight_ = zeros({1});
}

void Mixer::load(Stream& stream, const Mix& mix) const {
  const auto fill = [&](const TensorView& part, float value) {
    stream.run(ops::Convert{part, part, 0, value});
  };
  fill(box_rows_, 0);
  fill(box_line_, 0);
  if (mix.height * mix.width > 0) {
    const std::int64_t channels = box_line_.elements() / width_;
    fill(box_rows_.slice(mix.top, {mix.height}), 1);
    fill(box_line_.slice(mix.left * channels, {mix.width * channels}), 1);
  }
  stream.run(ops::Binary{box_rows_, box_line_, mask_, BinaryFunction::multiply});
  stream.run(ops::Convert{mask_, mask_, mix.inside - mix.outside, mix.outside});
  fill(weight_, mix.weight);
}

void Mixer::mix(Tape& tape, const TensorView& values, const TensorView& classes) const {
  Stream& stream = tape.stream();
  const TensorView own = values.reshaped({classes.elements(), mask_.elements()});
  const Tensor change = partners_of(tape, own);
  stream.run(ops::Binary{change, own, change, BinaryFunction::subtract});
  for (const Tensor& factor : {as_shape(mask_, {mask_.elements()}), whole_pairs(tape, classes)}) {
    stream.run(ops::Binary{change, cast(tape, {factor}, own.type).tensor, change,
                           BinaryFunction::multiply});
  }
  stream.run(ops::Add{own, change, own});
}

void Mixer::score(Tape& tape, const Loss& loss, const LossTensors& tensors) const {
  Stream& stream = tape.stream();
  tape.withdraw_gradient(tensors.named_outputs);
  // The two gradients cancel near the optimum, so they are added in f32.
  LossTensors side = tensors;
  const Value& logits = side.named_outputs.at(0) = cast(tape, tensors.named_outputs, DType::f32);
  side.outputs = as_matrix(logits.tensor);

  const Tensor theirs =
      combined(tape, BinaryFunction::multiply, whole_pairs(tape, tensors.targets), weight_);
  const std::array weights{scaled_by(tape, theirs, -1, 1), theirs};
  const std::array classes{tensors.named_targets.tensor,
                           as_shape(partners_of(tape, tensors.targets), tensors.targets.shape)};
  const Tensor losses = take_like(tape, tensors.losses);
  side.losses = losses;
  stream.run(ops::Zero{tensors.losses});
  std::array<Tensor, 2> gradients;
  for (std::size_t i = 0; i < 2; ++i) {
    side.targets = classes.at(i);
    side.named_targets.at(0) = {classes.at(i)};
    side.row_weights = weights.at(i).reshaped(losses.shape);
    const Tensor gradient = take_like(tape, logits.tensor);
    side.gradient.output = as_matrix(gradient);
    tape.add_gradient(logits, gradient);
    loss(tape, side);
    gradients.at(i) = tape.withdraw_gradient(logits);
    if (gradients.at(i)) {
      stream.run(ops::Binary{side.gradient.output, weights.at(i), side.gradient.output,
                             BinaryFunction::multiply});
    }
    // The loss for a class that does not count need not be finite.
    stream.run(ops::Binary{side.row_weights, losses, losses, BinaryFunction::right_if});
    stream.run(ops::Binary{side.row_weights, losses, losses, BinaryFunction::multiply});
    stream.run(ops::Add{tensors.losses, losses, tensors.losses});
  }
  for (const Tensor& gradient : gradients) {
    if (gradient) tape.add_gradient(logits, gradient);
  }
}

}  // namespace millrace::detail
