#include <algorithm>

#include <millrace/devices/cpu/convolution/algorithms.hpp>
#include <millrace/devices/cpu/convolution/choice.hpp>
#include <millrace/devices/cpu/denormals.hpp>

namespace millrace::cpu {

Algorithm algorithm_for(const ConvolutionJob& job, OneDnn& library) {
  if (job.sizes.groups > 1) return Algorithm::onednn;
  if (winograd_tile(job) != 0) return Algorithm::winograd;
  // oneDNN's weight gradients are slower, and on a thread pool some fall to its reference loops,
  // which are a hundred times slower.
  if (job.direction == Direction::to_weight) return Algorithm::patches;
  // It also loses time on strides, on few input channels, and on maps that are mostly border.
  const Sliding& s = job.sizes;
  const bool is_plain =
      s.down.stride == 1 && s.in >= 16 &&
      5 * s.down.meetings() * s.across.meetings() >= 4 * s.output_pixels() * s.taps();
  return is_plain && !library.implementation(job).starts_with("ref") ? Algorithm::onednn
                                                                     : Algorithm::direct;
}

std::int64_t samples_at_once(const TensorView& output, const TensorView& weight) {
  const std::int64_t samples = output.shape[0];
  if (output.type == DType::f32) return samples;
  const std::int64_t values = std::max<std::int64_t>(1 << 20, 64 * weight.elements());
  return even_part(samples, parts_of(values, output.elements() / samples));
}

std::int64_t work_floats(const ConvolutionJob& job, int threads) {
  if (job.sizes.groups > 1) return OneDnn::work_floats(job, threads);
  if (const int tile = winograd_tile(job); tile != 0) return winograd_floats(job, tile, threads);
  return job.direction == Direction::to_weight ? patch_floats(job, threads) : direct_floats(job);
}

void convolve(const ConvolutionJob& job, Workers& workers, Scratch& scratch, OneDnn& library) {
  const FlushDenormals flush;
  switch (algorithm_for(job, library)) {
    case Algorithm::onednn:
      return library.run(job);
    case Algorithm::winograd:
      return convolve_by_winograd(job, winograd_tile(job), workers, scratch);
    case Algorithm::direct:
      return convolve_directly(job, workers, scratch);
    case Algorithm::patches:
      return convolve_by_patches(job, workers, scratch);
  }
}

}  // namespace millrace::cpu
