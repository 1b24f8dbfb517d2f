#include <millrace/devices/cuda/kernels/channel_sums.cuh>

namespace millrace::cuda {
namespace {

/// A thread sums its values' distances from its own first one, which are small enough for f32
/// however far the mean lies from 0. From there on the moments are in f64.
template <class Access>
__global__ void __launch_bounds__(block_threads, tile_blocks_per_multiprocessor)
    moments_kernel(ChannelTiles tiles, Access access, const void* input, double* parts) {
  Group origin{};
  Group sum{};
  Group squares{};
  int count = 0;
  if (tiles.has_channels()) {
    const auto fetch = [&](std::int64_t pixel) { return access.fetch(input, tiles.place(pixel)); };
    const auto add = [&](std::int64_t, auto& held) {
      const Group values = held.values();
      if (count++ == 0) origin = values;
      for (int k = 0; k < group_channels; ++k) {
        const float distance = values[k] - origin[k];
        sum[k] += distance;
        squares[k] = fmaf(distance, distance, squares[k]);
      }
    };
    tiles.for_each<Order::falling, batch_for<Access>(1)>(fetch, add);
  }
  GroupSums own;
  for (int k = 0; k < group_channels; ++k) {
    const double shift = origin[k];
    own.of[0][k] = sum[k] + (count * shift);
    own.of[1][k] = squares[k] + (shift * (sum[k] + own.of[0][k]));
  }
  write_slice_sums(tiles, own, parts);
}

template <class Finish>
void sum_moments(const LaunchContext& context, const TensorView& input, Finish finish) {
  const ChannelTiles tiles(input);
  with_groups(input, [&]<class Access>(Access access) {
    launch("moments", moments_kernel<Access>, tiles.grid(), block_threads, context.stream, tiles,
           access, input.data, ChannelScratch(context, tiles).parts);
  });
  add_slices(context, tiles, finish);
}

struct Seen {
  explicit Seen(const ops::Observation& seen)
      : sums(seen.sum.as<float>()), weights(seen.weight.as<float>()) {}

  __device__ void add(std::int64_t channel, double sum, double weight) const {
    if (sums == nullptr) return;
    sums[channel] += static_cast<float>(sum);
    weights[channel] += static_cast<float>(weight);
  }

  float* sums;
  float* weights;
};

struct Statistics {
  explicit Statistics(const ops::BatchNorm& op)
      : means(op.memo.mean.as<float>()),
        inverse_deviations(op.memo.inverse_deviation.as<float>()),
        mean_seen(op.mean_seen),
        variance_seen(op.variance_seen),
        epsilon(op.norm.epsilon) {}

  __device__ void write(std::int64_t channel, double count, double sum, double squares) const {
    const double mean = sum / count;
    double variance = (squares / count) - (mean * mean);
    if (variance < 0) variance = 0;  // NaN stays
    means[channel] = static_cast<float>(mean);
    inverse_deviations[channel] = static_cast<float>(1 / sqrt(variance + epsilon));
    mean_seen.add(channel, count * mean, count);
    variance_seen.add(channel, count * variance, count - 1);
  }
  __device__ void operator()(const ChannelTiles& tiles, std::int64_t channel, double sum,
                             double squares) const {
    write(channel, static_cast<double>(tiles.pixels), sum, squares);
  }

  float* means;
  float* inverse_deviations;
  Seen mean_seen, variance_seen;
  float epsilon;
};

__global__ void statistics_kernel(std::int64_t channels, Statistics statistics,
                                  const double* moments) {
  const std::int64_t channel = thread_in_grid();
  if (channel >= channels) return;
  statistics.write(channel, moments[2 * channels], moments[channel], moments[channels + channel]);
}

struct Normalization {
  const void* input;
  const void* residual;
  void* output;
  const float* scale;
  const float* bias;
  const float* mean;
  const float* spread;  // the variance if `epsilon` is above 0, else the inverse deviation
  std::uint8_t* mask;
  float epsilon;
  bool rectify;
};

template <class Access>
__global__ void __launch_bounds__(block_threads, tile_blocks_per_multiprocessor)
    normalize_kernel(ChannelTiles tiles, Access access, Normalization norm) {
  if (!tiles.has_channels()) return;
  const Group mean = tiles.own(norm.mean);
  const Group bias = tiles.own(norm.bias);
  const Group spread = tiles.own(norm.spread);
  Group gain = tiles.own(norm.scale);
  for (int k = 0; k < group_channels; ++k) {
    gain[k] *= norm.epsilon > 0 ? 1 / sqrtf(spread[k] + norm.epsilon) : spread[k];
  }
  using Held = decltype(access.fetch(nullptr, {}));
  struct Inputs {
    Held input, residual;
  };
  const auto fetch = [&](std::int64_t pixel) {
    const GroupPlace at = tiles.place(pixel);
    return Inputs{access.fetch(norm.input, at),
                  norm.residual != nullptr ? access.fetch(norm.residual, at) : Held{}};
  };
  tiles.for_each<Order::rising, batch_for<Access>(2)>(fetch, [&](std::int64_t pixel, Inputs& held) {
    Group values = held.input.values();
    const Group residual = held.residual.values();
    unsigned passed = 0;
    for (int k = 0; k < group_channels; ++k) {
      const float value = fmaf(values[k] - mean[k], gain[k], bias[k]) + residual[k];
      const bool stopped = norm.rectify && value <= 0;
      values[k] = stopped ? 0.0F : value;
      passed |= stopped ? 0U : 1U << k;
    }
    access.write(norm.output, tiles.place(pixel), values);
    if (norm.mask != nullptr) norm.mask[tiles.mask_byte(pixel)] = static_cast<std::uint8_t>(passed);
  });
}

void normalize(const LaunchContext& context, const ops::Normalization& op, const TensorView& mean,
               const TensorView& spread, float epsilon, const TensorView& mask) {
  const ChannelTiles tiles(op.input);
  const Normalization norm{.input = op.input.data,
                           .residual = op.residual.data,
                           .output = op.output.data,
                           .scale = op.scale.as<float>(),
                           .bias = op.bias.as<float>(),
                           .mean = mean.as<float>(),
                           .spread = spread.as<float>(),
                           .mask = mask.as<std::uint8_t>(),
                           .epsilon = epsilon,
                           .rectify = op.activation == ops::Activation::relu};
  with_groups(op.input, [&]<class Access>(Access access) {
    launch("normalize", normalize_kernel<Access>, tiles.grid(), block_threads, context.stream,
           tiles, access, norm);
  });
}

__global__ void blend_kernel(const ops::UpdateState* state, float* running, std::int64_t count,
                             Seen seen, float momentum) {
  if (state->skip != 0) return;
  for (std::int64_t at = thread_in_grid(); at < count; at += grid_threads()) {
    const float observed = seen.sums[at] / seen.weights[at];
    if (seen.weights[at] > 0 && isfinite(observed)) {
      running[at] += momentum * (observed - running[at]);
    }
  }
}

}  // namespace

void run(const LaunchContext& context, const ops::FixedBatchNorm& op) {
  normalize(context, op.norm, op.mean, op.variance, op.norm.epsilon, {});
}

void run(const LaunchContext& context, const ops::ChannelMoments& op) {
  sum_moments(context, op.input, KeepTotals{op.moments.as<double>()});
}

void run(const LaunchContext& context, const ops::BatchNorm& op) {
  if (op.shared_moments) {
    const std::int64_t channels = op.norm.input.shape[-1];
    launch("statistics", statistics_kernel,
           static_cast<unsigned>(divide_up(channels, block_threads)), block_threads, context.stream,
           channels, Statistics(op), op.shared_moments.as<const double>());
  } else {
    sum_moments(context, op.norm.input, Statistics(op));
  }
  normalize(context, op.norm, op.memo.mean, op.memo.inverse_deviation, 0, op.memo.mask);
}

void run(const LaunchContext& context, const ops::BlendStatistics& op) {
  const std::int64_t count = op.running.elements();
  launch("blend", blend_kernel, blocks_for(context, divide_up(count, block_threads)), block_threads,
         context.stream, op.state.as<ops::UpdateState>(), op.running.as<float>(), count,
         Seen(op.seen), op.momentum);
}

}  // namespace millrace::cuda
