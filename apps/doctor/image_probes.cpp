#include <millrace/apps/doctor/probes.hpp>

namespace millrace::checkup {
namespace {

using enum DType;

constexpr std::int64_t samples = 3;
constexpr std::int64_t channels = 16;
constexpr ops::Window window{3, 3, 2, 1};
/// A batch norm's sums cancel, so their errors are not in proportion to the result.
constexpr Tolerance sums_cancel{.absolute = 3e-5};

Shape before(std::int64_t depth = channels) {
  return {samples, 7, 5, depth};
}

Shape after() {
  return window.over(before(), channels);
}

Shape filter(std::int64_t depth) {
  return {channels, window.height, window.width, depth};
}

TensorView images(Bench& b) {
  return b.reals(before());
}

TensorView per_channel(Bench& b, float low = -2) {
  return b.reals({channels}, f32, low);
}

TensorView totals(Bench& b) {
  return b.result(b.reals({(2 * channels) + 1}, f64));
}

ops::Observation observation(Bench& b) {
  return {b.result(per_channel(b)), b.result(per_channel(b, 1))};
}

void normalize_images(Bench& b) {
  b.run(ops::NormalizeImages{b.integers(before(3), u8, 256),
                             b.result(b.reals(before(3))),
                             {0.5F, 0.25F, 0.75F},
                             {0.25F, 0.5F, 0.375F},
                             {.probability = 1},
                             b.integers({samples}, i64, 256)});
}

// A GPU pads the 3 channels of a first layer, and takes 16 as they are.

void convolution(Bench& b) {
  b.run(ops::Convolution{b.reals(before(3)), b.reals(filter(3)), b.reals({channels}),
                         b.result(b.reals(after())), window});
  b.run(ops::Convolution{
      images(b), b.reals(filter(channels)), {}, b.result(b.reals(after())), window});
}

void sparse_convolutions(Bench& b) {
  for (const ops::Window sparse : {ops::Window{3, 3, 2, 2, 2, 1}, ops::Window{3, 3, 2, 1, 1, 2},
                                   ops::Window{3, 3, 2, 1, 1, channels}}) {
    const Shape weight = filter(channels / sparse.groups);
    b.run(ops::Convolution{images(b), b.reals(weight), {}, b.result(b.reals(after())), sparse});
    b.run(ops::ConvolutionInputGradient{b.reals(after()), b.reals(weight), b.result(images(b)),
                                        sparse});
    b.run(ops::ConvolutionParameterGradient{
        b.reals(after()), images(b), b.result(b.reals(weight, f32)), {}, sparse});
  }
}

void upsample(Bench& b) {
  for (const auto mode : {ops::UpsampleMode::nearest, ops::UpsampleMode::bilinear}) {
    b.run(ops::Upsample{b.reals(after()), b.result(images(b)), mode});
    b.run(ops::UpsampleGradient{images(b), b.result(b.reals(after())), mode});
  }
}

void convolution_input_gradient(Bench& b) {
  for (const bool accumulate : {false, true}) {
    b.run(ops::ConvolutionInputGradient{b.reals(after()), b.reals(filter(channels)),
                                        b.result(images(b)), window, accumulate});
  }
}

void convolution_parameter_gradient(Bench& b) {
  for (const std::int64_t depth : {std::int64_t{3}, channels}) {
    b.run(ops::ConvolutionParameterGradient{b.reals(after()), b.reals(before(depth)),
                                            b.result(b.reals(filter(depth), f32)),
                                            b.result(per_channel(b)), window});
  }
}

void max_pool(Bench& b) {
  const TensorView winners = b.integers(after(), u8, 1);
  b.run(ops::MaxPool{b.unlike_reals(before()), b.result(b.reals(after())), winners, window});
  b.run(ops::MaxPoolGradient{b.reals(after()), winners, b.result(images(b)), window});
}

void average_pool(Bench& b) {
  b.run(ops::AveragePool{images(b), b.result(b.reals(after())), window});
  b.run(ops::AveragePoolGradient{b.reals(after()), b.result(images(b)), window});
}

ops::Normalization normalization(Bench& b) {
  return {images(b), per_channel(b),      per_channel(b),
          images(b), b.result(images(b)), ops::Activation::relu};
}

void fixed_batch_norm(Bench& b) {
  b.run(ops::FixedBatchNorm{normalization(b), per_channel(b), per_channel(b, 1)});
}

void batch_norm(Bench& b, bool shares) {
  const ops::BatchNormMemo memo{b.result(per_channel(b)), b.result(per_channel(b)),
                                b.integers({ops::BatchNormMemo::mask_bytes(before())}, u8, 1)};
  const ops::BatchNorm forward{normalization(b), memo, observation(b), observation(b),
                               shares ? totals(b) : TensorView{}};
  if (shares) b.run(ops::ChannelMoments{forward.norm.input, forward.shared_moments});
  b.run(forward);

  ops::BatchNormGradient backward{
      {images(b), forward.norm.input, memo, b.result(per_channel(b)), b.result(per_channel(b))},
      forward.norm.scale,
      b.result(images(b)),
      b.result(images(b))};
  if (shares) {
    backward.shared_sums = totals(b);
    b.run(ops::BatchNormGradientSums{backward.gradient, backward.shared_sums});
    backward.gradient.scale_gradient = backward.gradient.bias_gradient = {};
  }
  b.run(backward);
}

void blend_statistics(Bench& b) {
  b.run(ops::BlendStatistics{b.state({}), b.result(per_channel(b)), observation(b)});
}

void count_top_hits(Bench& b) {
  b.run(
      ops::CountTopHits{b.reals({67, 19}), b.integers({67}, i32, 19), b.result(b.reals({1}, f64))});
}

/// Each pick's three words come out as its key, its sample and a shift to the left.
void gather(Bench& b) {
  constexpr std::int64_t rows = 5;
  b.run(ops::Gather{b.integers({rows, ops::Pick::words}, i64, samples), images(b),
                    b.integers({samples}, i32, 100),
                    b.result(b.reals(before(channels).with(0, rows))),
                    b.result(b.integers({rows}, i32, 1)), b.integers({rows}, i64, 1)});
}

}  // namespace

std::vector<Probe> image_probes() {
  return {
      {"NormalizeImages", normalize_images},
      {"Convolution", convolution},
      {"ConvolutionInputGradient", convolution_input_gradient},
      {"ConvolutionParameterGradient",
       convolution_parameter_gradient,
       false,
       {.rounds_to_real = true}},
      {"Convolution with groups or dilation", sparse_convolutions, false, {.rounds_to_real = true}},
      {"Upsample and its gradient", upsample},
      {"MaxPool and its gradient", max_pool},
      {"AveragePool and its gradient", average_pool},
      {"FixedBatchNorm", fixed_batch_norm},
      {"BatchNorm and its gradient", [](Bench& b) { batch_norm(b, false); }, false, sums_cancel},
      {"BatchNorm with shared moments", [](Bench& b) { batch_norm(b, true); }, false, sums_cancel},
      {"BlendStatistics", blend_statistics, true},
      {"CountTopHits", count_top_hits},
      {"Gather", gather},
  };
}

}  // namespace millrace::checkup
