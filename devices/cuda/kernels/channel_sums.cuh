#pragma once

// How batch norm's kernels share out an image tensor, and sum each channel over it.

#include <bit>
#include <string>

#include <millrace/devices/cuda/kernels/channel_groups.cuh>

namespace millrace::cuda {

/// That leaves a thread the registers to keep 128 bytes of 16-bit values in flight.
constexpr int tile_blocks_per_multiprocessor = 2;
template <class Access>
constexpr int batch_for(int tensors) {
  return Access::is_narrow ? 8 / tensors : 1;
}

/// A pass starts where the one before it ended, with what is still in the L2 cache.
enum class Order : std::uint8_t { rising, falling };

/// Block (x, y) takes strip x of the channels in slice y of the pixels. A thread stays with one
/// group, so that its channels' constants and sums stay in registers. The split depends on the
/// shape alone, so that replicas on unlike GPUs still get the same bits.
struct ChannelTiles {
  explicit ChannelTiles(const TensorView& images)
      : pixels(pixels_of(images)),
        channels(images.shape[-1]),
        groups(divide_up(channels, group_channels)),
        lanes(std::bit_ceil(static_cast<unsigned>(std::min<std::int64_t>(groups, warp_threads)))) {}

  dim3 grid() const {
    constexpr std::int64_t most_blocks =
        132 * tile_blocks_per_multiprocessor;  // one wave on an H100
    constexpr std::int64_t least_per_thread = 4;
    const std::int64_t strips = divide_up(groups, lanes);
    const std::int64_t slices =
        std::min(divide_up(pixels, least_per_thread * depth()), most_blocks / strips);
    return {static_cast<unsigned>(strips), std::max(static_cast<unsigned>(slices), 1U)};
  }

  /// The pixels that a block works on at once.
  constexpr std::int64_t depth() const { return block_threads / lanes; }

  __device__ std::int64_t group() const {
    return (std::int64_t{blockIdx.x} * lanes) + (threadIdx.x % lanes);
  }
  __device__ std::int64_t channel() const { return group() * group_channels; }
  __device__ bool has_channels() const { return group() < groups; }

  /// This thread's part of an array with a value for each channel.
  template <class T>
  __device__ Group own(const T* values) const {
    return load_up_to<group_channels>(values + channel(), channels - channel());
  }

  __device__ GroupPlace place(std::int64_t pixel) const {
    return {(pixel * channels) + channel(), channels - channel()};
  }
  __device__ std::int64_t mask_byte(std::int64_t pixel) const { return (pixel * groups) + group(); }

  /// This thread's first pixel in that order, which may lie outside the images.
  template <Order order>
  __device__ std::int64_t first_pixel() const {
    const std::int64_t pixel = (blockIdx.y * depth()) + (threadIdx.x / lanes);
    return order == Order::rising ? pixel : pixels - 1 - pixel;
  }
  __device__ bool has(std::int64_t pixel) const {
    return static_cast<std::uint64_t>(pixel) < static_cast<std::uint64_t>(pixels);
  }

  /// Calls `use(pixel, fetch(pixel))` for each of this thread's pixels, with `Batch` fetches in
  /// flight.
  template <Order order, int Batch, class Fetch, class Use>
  __device__ void for_each(Fetch fetch, Use use) const {
    const int step = static_cast<int>(gridDim.y * depth()) * (order == Order::rising ? 1 : -1);
    for (std::int64_t first = first_pixel<order>(); has(first); first += Batch * step) {
      decltype(fetch(first)) held[Batch]{};
#pragma unroll
      for (int k = 0; k < Batch; ++k) {
        if (has(first + (k * step))) held[k] = fetch(first + (k * step));
      }
#pragma unroll
      for (int k = 0; k < Batch; ++k) {
        if (has(first + (k * step))) use(first + (k * step), held[k]);
      }
    }
  }

  std::int64_t pixels;
  std::int64_t channels;
  std::int64_t groups;
  unsigned lanes;  // the groups in a strip
};

/// Two sums for each channel of a group.
struct GroupSums {
  double of[2][group_channels];
};

/// Adds up the block's threads into `parts`, [2, channels, slices]. Every thread must call this.
__device__ inline void write_slice_sums(const ChannelTiles& tiles, const GroupSums& own,
                                        double* parts) {
  __shared__ double of_thread[2][group_channels][block_threads];
  for (int sum = 0; sum < 2; ++sum) {
    for (int k = 0; k < group_channels; ++k) of_thread[sum][k][threadIdx.x] = own.of[sum][k];
  }
  __syncthreads();

  const unsigned k = threadIdx.x / tiles.lanes;
  const std::int64_t channel = tiles.channel() + k;
  if (k >= group_channels || channel >= tiles.channels) return;
  for (int sum = 0; sum < 2; ++sum) {
    double total = 0;
    for (unsigned at = threadIdx.x % tiles.lanes; at < block_threads; at += tiles.lanes) {
      total += of_thread[sum][k][at];
    }
    parts[(((sum * tiles.channels) + channel) * gridDim.y) + blockIdx.y] = total;
  }
}

/// The scratch memory of a sum over channels.
struct ChannelScratch {
  ChannelScratch(const LaunchContext& context, const ChannelTiles& tiles)
      : totals(static_cast<double*>(context.scratch)), parts(totals + (2 * tiles.channels) + 1) {
    // The blocks' slices of 256 channels take under 4 MiB, and the totals of these 1 MiB.
    constexpr std::int64_t most_channels = 65535;
    static_assert(LaunchContext::scratch_bytes >= 5U << 20U);
    if (tiles.channels > most_channels) {
      throw Error("batch norm on a GPU takes at most " + std::to_string(most_channels) +
                  " channels, not " + std::to_string(tiles.channels));
    }
  }

  double* totals;  // [2 * channels + 1]
  double* parts;
};

/// Keeps each channel's two sums, and ends them with the number of pixels.
struct KeepTotals {
  __device__ void operator()(const ChannelTiles& tiles, std::int64_t channel, double first,
                             double second) const {
    totals[channel] = first;
    totals[tiles.channels + channel] = second;
    if (channel == 0) totals[2 * tiles.channels] = static_cast<double>(tiles.pixels);
  }

  double* totals;
};

/// A warp for each channel.
template <class Finish>
__global__ void add_slices_kernel(ChannelTiles tiles, const double* parts, unsigned slices,
                                  Finish finish) {
  const std::int64_t channel = thread_in_grid() / warp_threads;
  if (channel >= tiles.channels) return;
  double first = 0;
  double second = 0;
#pragma unroll 8
  for (unsigned slice = threadIdx.x % warp_threads; slice < slices; slice += warp_threads) {
    first += parts[(channel * slices) + slice];
    second += parts[((tiles.channels + channel) * slices) + slice];
  }
  first = team_sum<warp_threads>(first);
  second = team_sum<warp_threads>(second);
  if (threadIdx.x % warp_threads == 0) finish(tiles, channel, first, second);
}

/// Adds up the scratch memory's parts, and calls `finish` as a `KeepTotals` for each channel.
template <class Finish>
void add_slices(const LaunchContext& context, const ChannelTiles& tiles, Finish finish) {
  launch("add_slices", add_slices_kernel<Finish>,
         static_cast<unsigned>(divide_up(tiles.channels, block_warps)), block_threads,
         context.stream, tiles, ChannelScratch(context, tiles).parts, tiles.grid().y, finish);
}

}  // namespace millrace::cuda
