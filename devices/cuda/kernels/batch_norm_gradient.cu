#include <millrace/devices/cuda/kernels/channel_sums.cuh>

namespace millrace::cuda {
namespace {

/// A warp for each sum of each channel.
__global__ void add_slices_kernel(ChannelTiles tiles, const double* parts, unsigned slices,
                                  double* totals, ParameterGradients gradients) {
  const std::int64_t index = thread_in_grid() / warp_threads;
  const bool exists = index < 2 * tiles.channels;
  double total = 0;
  for (unsigned slice = threadIdx.x % warp_threads; exists && slice < slices;
       slice += warp_threads) {
    total += parts[(index * slices) + slice];
  }
  total = team_sum<warp_threads>(total);
  if (!exists || threadIdx.x % warp_threads != 0) return;

  totals[index] = total;
  if (index == 0) totals[2 * tiles.channels] = static_cast<double>(tiles.pixels);
  if (float* gradient = index < tiles.channels ? gradients.bias : gradients.scale) {
    float& result = gradient[index % tiles.channels];
    result = static_cast<float>(gradients.accumulate ? result + total : total);
  }
}

struct Backward {
  explicit Backward(const ops::NormalizationGradient& op)
      : output_gradient(op.output_gradient.data),
        input(op.input.data),
        means(op.memo.mean.as<float>()),
        inverse_deviations(op.memo.inverse_deviation.as<float>()),
        mask(op.memo.mask.as<std::uint8_t>()) {}

  /// Calls `body` with each of this thread's places, and there the op's g and the input less
  /// its mean.
  template <int Unroll, class Access, class Body>
  __device__ void for_each(const ChannelTiles& tiles, Access access, Body body) const {
    const Group mean = tiles.own(means);
    tiles.for_each<Unroll>([&](GroupPlace at, std::int64_t mask_byte) {
      Group g = access.read(output_gradient, at);
      Group centred = access.read(input, at);
      const unsigned passed = mask != nullptr ? mask[mask_byte] : ~0U;
      for (int k = 0; k < group_channels; ++k) {
        if ((passed >> k & 1U) == 0) g[k] = 0;
        centred[k] -= mean[k];
      }
      body(at, g, centred);
    });
  }

  const void* output_gradient;
  const void* input;
  const float* means;
  const float* inverse_deviations;
  const std::uint8_t* mask;
};

template <class Access>
__global__ void gradient_sums_kernel(ChannelTiles tiles, Access access, Backward backward,
                                     double* parts) {
  Group sum{};
  Group matmuls{};
  if (tiles.has_channels()) {
    backward.for_each<2>(tiles, access, [&](GroupPlace, const Group& g, const Group& centred) {
      for (int k = 0; k < group_channels; ++k) {
        sum[k] += g[k];
        matmuls[k] += g[k] * centred[k];
      }
    });
    const Group inverse = tiles.own(backward.inverse_deviations);
    for (int k = 0; k < group_channels; ++k) matmuls[k] *= inverse[k];
  }
  GroupSums own;
  for (int k = 0; k < group_channels; ++k) {
    own.of[0][k] = sum[k];
    own.of[1][k] = matmuls[k];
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
  add_slices(context, tiles, totals,
             {op.bias_gradient.as<float>(), op.scale_gradient.as<float>(), op.accumulate});
}

template <class Access>
__global__ void input_gradient_kernel(ChannelTiles tiles, Access access, Backward backward,
                                      const float* scale, const double* totals,
                                      void* input_gradient, void* residual_gradient) {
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
  backward.for_each<1>(tiles, access, [&](GroupPlace at, Group g, const Group& centred) {
    if (residual_gradient != nullptr) access.write(residual_gradient, at, g);
    for (int k = 0; k < group_channels; ++k) {
      g[k] = (g[k] - mean_g[k] - (centred[k] * slope[k])) * gain[k];
    }
    access.write(input_gradient, at, g);
  });
}

}  // namespace

void add_slices(const LaunchContext& context, const ChannelTiles& tiles, double* totals,
                const ParameterGradients& gradients) {
  launch("add_slices", add_slices_kernel,
         static_cast<unsigned>(divide_up(2 * tiles.channels, block_warps)), block_threads,
         context.stream, tiles, ChannelScratch(context, tiles).parts, tiles.grid().y, totals,
         gradients);
}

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
