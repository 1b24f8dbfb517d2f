#include <algorithm>
#include <cmath>

#include <millrace/devices/cpu/denormals.hpp>
#include <millrace/devices/cpu/image_loops.hpp>
#include <millrace/devices/cpu/kernels.hpp>

namespace millrace::cpu {
namespace {

// Sums run in f32 within a band of so many pixels, and in f64 from band to band.
constexpr std::int64_t band_pixels = 128;

loops::Pixels all_pixels(const Shape& shape, const float* input, const float* centre,
                         const TensorView& mask = {}) {
  return {0, shape.elements() / shape[3], shape[3], input, centre, mask.as<std::uint8_t>()};
}

/// Without a centre, a band's first pixel serves as one.
loops::Pixels band_of(loops::Pixels all, std::int64_t band) {
  all.first = band * band_pixels;
  all.count = std::min(band_pixels, all.count - all.first);
  if (all.centre == nullptr) all.centre = all.input + (all.first * all.channels);
  return all;
}

std::int64_t bands_in(const loops::Pixels& all) {
  return (all.count + band_pixels - 1) / band_pixels;
}

template <class Body>
void for_bands(Workers& workers, const loops::Pixels& all, const Body& body) {
  workers.split(bands_in(all), band_pixels * all.channels,
                [&](std::int64_t first, std::int64_t count) {
                  const FlushDenormals flush;
                  for (std::int64_t i = first; i < first + count; ++i) body(band_of(all, i));
                });
}

/// Each band's `loops::sum_products`, one after the other.
const float* sum_bands(Workers& workers, Scratch& scratch, const loops::Pixels& all,
                       const float* gradient) {
  float* sums = scratch.take(Slot::work, bands_in(all) * 2 * all.channels);
  for_bands(workers, all, [&](const loops::Pixels& band) {
    loops::sum_products(band, gradient, sums + (band.first / band_pixels * 2 * all.channels));
  });
  return sums;
}

/// One pass gives an accurate variance, however large the mean: what is squared in f32 is the
/// distance from a nearby value, and only f64 sees the mean's square.
void take_moments(Workers& workers, Scratch& scratch, const loops::Pixels& all, double* moments) {
  const std::int64_t channels = all.channels;
  const float* sums = sum_bands(workers, scratch, all, nullptr);
  std::fill_n(moments, 2 * channels, 0.0);
  for (std::int64_t i = 0; i < bands_in(all); ++i, sums += 2 * channels) {
    const loops::Pixels band = band_of(all, i);
    for (std::int64_t c = 0; c < channels; ++c) {
      const double centre = band.centre[c];
      const double total = (centre * static_cast<double>(band.count)) + sums[c];
      moments[c] += total;
      moments[channels + c] += (centre * (total + sums[c])) + sums[channels + c];
    }
  }
  moments[2 * channels] = static_cast<double>(all.count);
}

/// Fills `totals` as `BatchNormGradientSums` does, and writes the parameters' gradients.
void take_gradient_sums(Workers& workers, Scratch& scratch, const ops::NormalizationGradient& op,
                        const loops::Pixels& all, const float* gradient, double* totals) {
  const std::int64_t channels = all.channels;
  const float* sums = sum_bands(workers, scratch, all, gradient);
  std::fill_n(totals, 2 * channels, 0.0);
  for (std::int64_t i = 0; i < bands_in(all); ++i) {
    for (std::int64_t c = 0; c < 2 * channels; ++c) totals[c] += *sums++;
  }
  totals[2 * channels] = static_cast<double>(all.count);
  const auto write = [&](const TensorView& to, std::int64_t c, double value) {
    if (to)
      to.as<float>()[c] = static_cast<float>(op.accumulate ? to.as<float>()[c] + value : value);
  };
  for (std::int64_t c = 0; c < channels; ++c) {
    totals[channels + c] *= op.memo.inverse_deviation.as<float>()[c];
    write(op.bias_gradient, c, totals[c]);
    write(op.scale_gradient, c, totals[channels + c]);
  }
}

void observe(const ops::Observation& seen, std::int64_t channel, double sum, double weight) {
  if (!seen.sum) return;
  seen.sum.as<float>()[channel] += static_cast<float>(sum);
  seen.weight.as<float>()[channel] += static_cast<float>(weight);
}

}  // namespace

void Kernels::normalize(const ops::Normalization& norm, const float* input, const float* mean,
                        const float* factors, const TensorView& mask) {
  const float* residual = widened(norm.residual, Slot::right);
  float* output = place(norm.output, Slot::result);
  for_bands(workers_, all_pixels(norm.input.shape, input, mean, mask),
            [&](const loops::Pixels& band) {
              loops::normalize(band, factors, norm.bias.as<float>(), residual,
                               norm.activation == ops::Activation::relu, output);
            });
  settle(output, norm.output);
}

void Kernels::run(const ops::FixedBatchNorm& op) {
  factors_.resize(op.mean.elements());
  for (std::size_t c = 0; c < factors_.size(); ++c) {
    const double variance = op.variance.as<float>()[c];
    factors_[c] =
        static_cast<float>(op.norm.scale.as<float>()[c] / std::sqrt(variance + op.norm.epsilon));
  }
  normalize(op.norm, widened(op.norm.input, Slot::left), op.mean.as<float>(), factors_.data(), {});
}

void Kernels::run(const ops::ChannelMoments& op) {
  take_moments(workers_, scratch_,
               all_pixels(op.input.shape, widened(op.input, Slot::left), nullptr),
               op.moments.as<double>());
}

void Kernels::run(const ops::BatchNorm& op) {
  const float* input = widened(op.norm.input, Slot::left);
  const std::int64_t channels = op.norm.input.shape[3];
  const double* moments = op.shared_moments.as<double>();
  if (moments == nullptr) {
    sums_.resize((2 * channels) + 1);
    take_moments(workers_, scratch_, all_pixels(op.norm.input.shape, input, nullptr), sums_.data());
    moments = sums_.data();
  }
  const double count = moments[2 * channels];
  factors_.resize(channels);
  for (std::int64_t c = 0; c < channels; ++c) {
    const double mean = moments[c] / count;
    const double variance = std::max((moments[channels + c] / count) - (mean * mean), 0.0);
    const double inverse_deviation = 1 / std::sqrt(variance + op.norm.epsilon);
    op.memo.mean.as<float>()[c] = static_cast<float>(mean);
    op.memo.inverse_deviation.as<float>()[c] = static_cast<float>(inverse_deviation);
    factors_[c] = static_cast<float>(op.norm.scale.as<float>()[c] * inverse_deviation);
    observe(op.mean_seen, c, count * mean, count);
    observe(op.variance_seen, c, count * variance, count - 1);
  }
  normalize(op.norm, input, op.memo.mean.as<float>(), factors_.data(), op.memo.mask);
}

void Kernels::run(const ops::BatchNormGradientSums& op) {
  const ops::NormalizationGradient& given = op.gradient;
  take_gradient_sums(workers_, scratch_, given,
                     all_pixels(given.input.shape, widened(given.input, Slot::left),
                                given.memo.mean.as<float>(), given.memo.mask),
                     widened(given.output_gradient, Slot::right), op.sums.as<double>());
}

void Kernels::run(const ops::BatchNormGradient& op) {
  const ops::NormalizationGradient& given = op.gradient;
  const loops::Pixels all = all_pixels(given.input.shape, widened(given.input, Slot::left),
                                       given.memo.mean.as<float>(), given.memo.mask);
  const float* gradient = widened(given.output_gradient, Slot::right);
  const std::int64_t channels = all.channels;
  const double* sums = op.shared_sums.as<double>();
  if (sums == nullptr) {
    sums_.resize((2 * channels) + 1);
    take_gradient_sums(workers_, scratch_, given, all, gradient, sums_.data());
    sums = sums_.data();
  }
  const double count = sums[2 * channels];
  factors_.resize(3 * channels);
  for (std::int64_t c = 0; c < channels; ++c) {
    const float inverse_deviation = given.memo.inverse_deviation.as<float>()[c];
    factors_[c] = static_cast<float>(sums[c] / count);
    factors_[channels + c] = static_cast<float>(sums[channels + c] / count * inverse_deviation);
    factors_[(2 * channels) + c] = op.scale.as<float>()[c] * inverse_deviation;
  }
  float* result = place(op.input_gradient, Slot::result);
  float* passed = op.residual_gradient ? place(op.residual_gradient, Slot::second_result) : nullptr;
  for_bands(workers_, all, [&](const loops::Pixels& band) {
    loops::normalize_gradient(band, gradient, factors_.data(), result, passed);
  });
  settle(result, op.input_gradient);
  settle(passed, op.residual_gradient);
}

void Kernels::run(const ops::BlendStatistics& op) {
  if (op.state.as<ops::UpdateState>()->skip != 0) return;
  auto* running = op.running.as<float>();
  for (std::int64_t i = 0, count = op.running.elements(); i < count; ++i) {
    const float weight = op.seen.weight.as<float>()[i];
    if (!(weight > 0)) continue;
    const float seen = op.seen.sum.as<float>()[i] / weight;
    if (std::isfinite(seen)) running[i] += op.momentum * (seen - running[i]);
  }
}

}  // namespace millrace::cpu
