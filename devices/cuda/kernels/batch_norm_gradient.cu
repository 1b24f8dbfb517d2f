#include <millrace/devices/cuda/kernels/channel_sums.cuh>

namespace millrace::cuda {
namespace {

struct KeepGradients {
  __device__ void operator()(const ChannelTiles& tiles, std::int64_t channel, double sum,
                             double products) const {
    keep(tiles, channel, sum, products);
    const auto write = [&](float* gradient, double total) {
      if (gradient == nullptr) return;
      gradient[channel] = static_cast<float>(accumulate ? gradient[channel] + total : total);
    };
    write(bias, sum);
    write(scale, products);
  }

  KeepTotals keep;
  float *bias, *scale;  // either may be null
  bool accumulate;
};

struct Backward {
  explicit Backward(const ops::NormalizationGradient& op)
      : output_gradient(op.output_gradient.data),
        input(op.input.data),
        means(op.memo.mean.as<float>()),
        inverse_deviations(op.memo.inverse_deviation.as<float>()),
        mask(op.memo.mask.as<std::uint8_t>()) {}

  /// Calls `body` with each of this thread's places, and there the op's g and the input less
  /// its mean.
  template <Order order, class Access, class Body>
  __device__ void for_each(const ChannelTiles& tiles, Access access, Body body) const {
    const Group mean = tiles.own(means);
    struct Inputs {
      decltype(access.fetch(nullptr, {})) gradient, input;
      unsigned passed;
    };
    const auto fetch = [&](std::int64_t pixel) {
      const GroupPlace at = tiles.place(pixel);
      return Inputs{access.fetch(output_gradient, at), access.fetch(input, at),
                    mask != nullptr ? mask[tiles.mask_byte(pixel)] : ~0U};
    };
    tiles.for_each<order, batch_for<Access>(2)>(fetch, [&](std::int64_t pixel, Inputs& held) {
      Group g = held.gradient.values();
      Group centred = held.input.values();
      for (int k = 0; k < group_channels; ++k) {
        if ((held.passed >> k & 1U) == 0) g[k] = 0;
        centred[k] -= mean[k];
      }
      body(tiles.place(pixel), g, centred);
    });
  }

  const void* output_gradient;
  const void* input;
  const float* means;
  const float* inverse_deviations;
  const std::uint8_t* mask;
};

template <class Access>
__global__ void __launch_bounds__(block_threads, tile_blocks_per_multiprocessor)
    gradient_sums_kernel(ChannelTiles tiles, Access access, Backward backward, double* parts) {
  Group sum{};
  Group products{};
  if (tiles.has_channels()) {
    backward.for_each<Order::falling>(tiles, access,
                                      [&](GroupPlace, const Group& g, const Group& centred) {
                                        for (int k = 0; k < group_channels; ++k) {
                                          sum[k] += g[k];
                                          products[k] = fmaf(g[k], centred[k], products[k]);
                                        }
                                      });
    const Group inverse = tiles.own(backward.inverse_deviations);
    for (int k = 0; k < group_channels; ++k) products[k] *= inverse[k];
  }
  GroupSums own;
  for (int k = 0; k < group_channels; ++k) {
    own.of[0][k] = sum[k];
    own.of[1][k] = products[k];
  }
  write_slice_sums(tiles, own, parts);
}

void sum_gradients(const LaunchContext& context, const ops::NormalizationGradient& op,
                   double* totals) {
  const ChannelTiles tiles(op.input);
  with_groups(op.input, [&]<class Access>(Access access) {
    launch("gradient_sums", gradient_sums_kernel<Access>, tiles.grid(), block_threads,
           context.stream, tiles, access, Backward(op), ChannelScratch(context, tiles).parts);
  });
  add_slices(
      context, tiles,
      KeepGradients{
          {totals}, op.bias_gradient.as<float>(), op.scale_gradient.as<float>(), op.accumulate});
}

template <class Access>
__global__ void __launch_bounds__(block_threads, tile_blocks_per_multiprocessor)
    input_gradient_kernel(ChannelTiles tiles, Access access, Backward backward, const float* scale,
                          const double* totals, void* input_gradient, void* residual_gradient) {
  if (!tiles.has_channels()) return;
  const auto count = static_cast<float>(totals[2 * tiles.channels]);
  const Group inverse = tiles.own(backward.inverse_deviations);
  Group gain = tiles.own(scale);
  Group mean_g = tiles.own(totals);
  Group slope = tiles.own(totals + tiles.channels);
  for (int k = 0; k < group_channels; ++k) {
    gain[k] *= inverse[k];
    mean_g[k] /= count;
    slope[k] = slope[k] / count * inverse[k];
  }
  backward.for_each<Order::rising>(
      tiles, access, [&](GroupPlace at, Group g, const Group& centred) {
        if (residual_gradient != nullptr) access.write(residual_gradient, at, g);
        for (int k = 0; k < group_channels; ++k) {
          g[k] = fmaf(-centred[k], slope[k], g[k] - mean_g[k]) * gain[k];
        }
        access.write(input_gradient, at, g);
      });
}

}  // namespace

void run(const LaunchContext& context, const ops::BatchNormGradientSums& op) {
  sum_gradients(context, op.gradient, op.sums.as<double>());
}

void run(const LaunchContext& context, const ops::BatchNormGradient& op) {
  const TensorView& input = op.gradient.input;
  const ChannelTiles tiles(input);
  auto* totals = op.shared_sums.as<double>();
  if (totals == nullptr) {
    totals = ChannelScratch(context, tiles).totals;
    sum_gradients(context, op.gradient, totals);
  }
  with_groups(input, [&]<class Access>(Access access) {
    launch("input_gradient", input_gradient_kernel<Access>, tiles.grid(), block_threads,
           context.stream, tiles, access, Backward(op.gradient), op.scale.as<float>(), totals,
           op.input_gradient.data, op.residual_gradient.data);
  });
}

}  // namespace millrace::cuda
