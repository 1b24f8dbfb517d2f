#include <millrace/devices/backend/interpolation.hpp>
#include <millrace/devices/cuda/kernels/channel_groups.cuh>

namespace millrace::cuda {
namespace {

/// A thread gathers for one group of a pixel, in the gradient too, so nothing needs an atomic.
template <class Access>
__global__ void interpolate_kernel(Access access, backend::InterpolatedAxis down,
                                   backend::InterpolatedAxis across, std::int64_t pixels,
                                   std::int64_t channels, const void* source, void* result) {
  const std::int64_t groups = divide_up(channels, group_channels);
  for (std::int64_t task = thread_in_grid(); task < pixels * groups; task += grid_threads()) {
    const std::int64_t pixel = task / groups;
    const std::int64_t channel = (task - (pixel * groups)) * group_channels;
    const std::int64_t line = pixel / across.results();
    const std::int64_t sample = line / down.results();
    const auto x = static_cast<int>(pixel - (line * across.results()));
    const auto y = static_cast<int>(line - (sample * down.results()));
    const auto rows = down.sources_of(y);
    const auto columns = across.sources_of(x);
    Group sums{};
    for (int row = rows.first; row < rows.end; ++row) {
      for (int column = columns.first; column < columns.end; ++column) {
        const std::int64_t from = (((sample * down.sources()) + row) * across.sources()) + column;
        const Group terms = access.read(source, {(from * channels) + channel, channels - channel});
        const float weight = down.weight(y, row) * across.weight(x, column);
        for (int k = 0; k < group_channels; ++k) sums[k] = fmaf(weight, terms[k], sums[k]);
      }
    }
    access.write(result, {(pixel * channels) + channel, channels - channel}, sums);
  }
}

void interpolate(const LaunchContext& context, const backend::InterpolationJob& job) {
  const std::int64_t pixels = pixels_of(job.result);
  const std::int64_t channels = job.result.shape[3];
  with_groups(job.result, [&]<class Access>(Access access) {
    launch("upsample", interpolate_kernel<Access>,
           blocks_for_threads(context, pixels * divide_up(channels, group_channels)), block_threads,
           context.stream, access, job.down, job.across, pixels, channels,
           job.source.as<const void>(), job.result.data);
  });
}

}  // namespace

void run(const LaunchContext& context, const ops::Upsample& op) {
  interpolate(context, backend::InterpolationJob(op));
}

void run(const LaunchContext& context, const ops::UpsampleGradient& op) {
  interpolate(context, backend::InterpolationJob(op));
}

}  // namespace millrace::cuda
