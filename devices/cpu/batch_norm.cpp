#include <algorithm>
#include <cmath>

#include <millrace/devices/cpu/denormals.hpp>
#include <millrace/devices/cpu/image_loops.hpp>
#include <millrace/devices/cpu/kernels.hpp>
#include <millrace/devices/cpu/loops.hpp>

namespace millrace::cpu {
namespace {

// Sums run in f32 within a band of so many pixels, and in f64 from band to band.
constexpr std::int64_t band_pixels = 128;

loops::Pixels all_pixels(const TensorView& input, const float* centre = nullptr,
                         const TensorView& mask = {}) {
  const std::int64_t channels = input.shape[3];
  return {0,      input.elements() / channels, channels, input.type, input.data,
          centre, mask.as<std::uint8_t>()};
}

loops::Pixels band_of(loops::Pixels all, std::int64_t band) {
  all.first = band * band_pixels;
  all.count = std::min(band_pixels, all.count - all.first);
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

/// One pass gives an accurate variance, however large the mean: what is squared in f32 is the
/// distance from a nearby value, and only f64 sees the mean's square.
void take_moments(Workers& workers, Scratch& scratch, const TensorView& input, double* moments) {
  const loops::Pixels all = all_pixels(input);
  const std::int64_t channels = all.channels;
  // For each band, its two sums and then its first pixel.
  float* sums = scratch.take(Slot::work, bands_in(all) * 3 * channels);
  for_bands(workers, all, [&](loops::Pixels band) {
    float* own = sums + (band.first / band_pixels * 3 * channels);
    loops::widen(input, band.first * channels, channels, own + (2 * channels));
    band.centre = own + (2 * channels);
    loops::sum_products(band, nullptr, own);
  });
  std::fill_n(moments, 2 * channels, 0.0);
  for (std::int64_t i = 0; i < bands_in(all); ++i, sums += 3 * channels) {
    const loops::Pixels band = band_of(all, i);
    for (std::int64_t c = 0; c < channels; ++c) {
      const double centre = sums[(2 * channels) + c];
      const double total = (centre * static_cast<double>(band.count)) + sums[c];
      moments[c] += total;
      moments[channels + c] += (centre * (total + sums[c])) + sums[channels + c];
    }
  }
  moments[2 * channels] = static_cast<double>(all.count);
}

/// Fills `totals` as `BatchNormGradientSums` does, and writes the parameters' gradients.
void take_gradient_sums(Workers& workers, Scratch& scratch, const ops::NormalizationGradient& op,
                        double* totals) {
  const loops::Pixels all = all_pixels(op.input, op.memo.mean.as<float>(), op.memo.mask);
  const std::int64_t channels = all.channels;
  float* sums = scratch.take(Slot::work, bands_in(all) * 2 * channels);
  for_bands(workers, all, [&](const loops::Pixels& band) {
    loops::sum_products(band, op.output_gradient.data,
                        sums + (band.first / band_pixels * 2 * channels));
  });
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

void Kernels::sum_pixels(const TensorView& images, const TensorView& sums, bool accumulate) {
  sums_.resize((2 * sums.elements()) + 1);
  take_moments(workers_, scratch_, images, sums_.data());
  for (std::size_t c = 0; float& sum : sums.span<float>()) {
    sum = static_cast<float>(sums_[c++] + (accumulate ? sum : 0));
  }
}

void Kernels::normalize(const ops::Normalization& norm, const float* mean, const TensorView& mask) {
  for_bands(workers_, all_pixels(norm.input, mean, mask), [&](const loops::Pixels& band) {
    loops::normalize(band, factors_.data(), norm.bias.as<float>(), norm.residual.data,
                     norm.activation == ops::Activation::relu, norm.output.data);
  });
}

void Kernels::run(const ops::FixedBatchNorm& op) {
  factors_.resize(op.mean.elements());
  for (std::size_t c = 0; c < factors_.size(); ++c) {
    const double variance = op.variance.as<float>()[c];
    factors_[c] =
        static_cast<float>(op.norm.scale.as<float>()[c] / std::sqrt(variance + op.norm.epsilon));
  }
  normalize(op.norm, op.mean.as<float>(), {});
}

void Kernels::run(const ops::ChannelMoments& op) {
  take_moments(workers_, scratch_, op.input, op.moments.as<double>());
}

void Kernels::run(const ops::BatchNorm& op) {
  const std::int64_t channels = op.norm.input.shape[3];
  const double* moments = op.shared_moments.as<double>();
  if (moments == nullptr) {
    sums_.resize((2 * channels) + 1);
    take_moments(workers_, scratch_, op.norm.input, sums_.data());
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
  normalize(op.norm, op.memo.mean.as<float>(), op.memo.mask);
}

void Kernels::run(const ops::BatchNormGradientSums& op) {
  take_gradient_sums(workers_, scratch_, op.gradient, op.sums.as<double>());
}

void Kernels::run(const ops::BatchNormGradient& op) {
  const ops::NormalizationGradient& given = op.gradient;
  const loops::Pixels all = all_pixels(given.input, given.memo.mean.as<float>(), given.memo.mask);
  const std::int64_t channels = all.channels;
  const double* sums = op.shared_sums.as<double>();
  if (sums == nullptr) {
    sums_.resize((2 * channels) + 1);
    take_gradient_sums(workers_, scratch_, given, sums_.data());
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
  for_bands(workers_, all, [&](const loops::Pixels& band) {
    loops::normalize_gradient(band, given.output_gradient.data, factors_.data(),
                              op.input_gradient.data, op.residual_gradient.data);
  });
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
