#include <algorithm>
#include <bit>

#include <millrace/devices/cuda/kernels/general_kernels.hpp>
#include <millrace/devices/cuda/kernels/warp_rows.cuh>

// With too few results to fill a GPU, a long axis is cut into parts, whose f32 results a second
// launch reduces. The cuts depend on the shape alone.

namespace millrace::cuda {
namespace {

struct ReduceJob {
  __device__ float identity() const {
    if (reduction == ops::Reduction::sum) return 0;
    return reduction == ops::Reduction::maximum ? -INFINITY : INFINITY;
  }

  __device__ float operator()(float a, float b) const {
    if (reduction == ops::Reduction::sum) return a + b;
    return (reduction == ops::Reduction::maximum ? a > b : a < b) || isnan(a) ? a : b;
  }

  /// The rows of part `item` of [outer, parts]. The last may be shorter.
  __device__ std::int64_t first_row(std::int64_t item) const {
    return (item / parts * length) + (item % parts * part_length);
  }
  __device__ std::int64_t rows(std::int64_t item) const {
    const std::int64_t left = length - (item % parts * part_length);
    return left < part_length ? left : part_length;
  }

  __device__ void write(std::int64_t index, float value) const {
    value *= scale;
    if (type == DType::f32) {
      static_cast<float*>(output)[index] = value;
    } else if (type == DType::f16) {
      static_cast<__half*>(output)[index] = narrow<__half>(value);
    } else {
      static_cast<__nv_bfloat16*>(output)[index] = narrow<__nv_bfloat16>(value);
    }
  }

  std::int64_t outer, length, inner;
  std::int64_t parts, part_length;
  ops::Reduction reduction;
  float scale;
  void* output;  // [outer, parts, inner]
  DType type;
};

template <class T>
__global__ void reduce_last_axis_kernel(ReduceJob job, const T* input) {
  constexpr int n = pack_width<T>;
  for_each_warp_row(job.outer * job.parts, [&](std::int64_t item) {
    const T* values = input + job.first_row(item);
    float result = job.identity();
    for_each_lane_pack<n>(job.rows(item), [&](std::int64_t column, std::int64_t available) {
      const Floats<n> pack = load_up_to<n>(values + column, available);
      for (int k = 0; k < n; ++k) result = k < available ? job(result, pack[k]) : result;
    });
    result = reduce<warp_threads>(result, job);
    if (thread_in_warp() == 0) job.write(item, result);
  });
}

/// A block takes one of `strips` strips of `lanes` packs, and its other threads share out the rows.
template <class T>
__global__ void reduce_middle_axis_kernel(ReduceJob job, int lanes, std::int64_t strips,
                                          const T* input) {
  constexpr int n = pack_width<T>;
  __shared__ float of_thread[n][block_threads];
  const int thread = thread_in_block();
  for (std::int64_t task = blockIdx.x; task < job.outer * job.parts * strips; task += gridDim.x) {
    const std::int64_t item = task / strips;
    const std::int64_t column = ((task % strips * lanes) + (thread % lanes)) * n;
    const std::int64_t available = job.inner - column;
    const std::int64_t first = job.first_row(item);
    const std::int64_t end = available > 0 ? first + job.rows(item) : 0;
    Floats<n> result;
    for (int k = 0; k < n; ++k) result[k] = job.identity();
    for (std::int64_t row = first + (thread / lanes); row < end; row += block_threads / lanes) {
      const Floats<n> pack = load_up_to<n>(input + (row * job.inner) + column, available);
      for (int k = 0; k < n; ++k) result[k] = job(result[k], pack[k]);
    }
    for (int k = 0; k < n; ++k) of_thread[k][thread] = result[k];
    __syncthreads();
    // A thread for each column of the strip.
    const std::int64_t own = (task % strips * lanes * n) + thread;
    if (thread < lanes * n && own < job.inner) {
      float value = job.identity();
      for (int other = thread / n; other < block_threads; other += lanes) {
        value = job(value, of_thread[thread % n][other]);
      }
      job.write((item * job.inner) + own, value);
    }
    __syncthreads();  // the next task writes to the same array
  }
}

template <class T>
void reduce_axis(const LaunchContext& context, const ops::Reduce& op, bool may_cut) {
  constexpr std::int64_t wanted_tasks = 1024;
  constexpr std::int64_t least_part_elements = 4096;
  static_assert(wanted_tasks * block_threads * sizeof(float) <= LaunchContext::scratch_bytes);
  const std::int64_t outer = op.input.shape[0];
  const std::int64_t length = op.input.shape[1];
  const std::int64_t inner = op.input.shape[2];
  const std::int64_t packs = divide_up(inner, pack_width<T>);
  const auto lanes = static_cast<int>(std::bit_ceil(std::min<std::uint64_t>(packs, +warp_threads)));
  const std::int64_t strips = divide_up(packs, lanes);

  const std::int64_t most_parts = std::min(wanted_tasks / (outer * strips),
                                           length * divide_up(inner, strips) / least_part_elements);
  const std::int64_t part_length =
      may_cut && most_parts > 1 ? divide_up(length, most_parts * 8) * 8 : length;
  const std::int64_t parts = divide_up(length, part_length);
  const TensorView partial{context.scratch, {outer, parts, inner}};
  const TensorView& target = parts > 1 ? partial : op.output;
  const ReduceJob job{
      outer,       length,     inner, parts, part_length, op.reduction, parts > 1 ? 1 : op.scale,
      target.data, target.type};
  if (inner == 1) {
    launch("reduce", reduce_last_axis_kernel<T>, blocks_for_rows(context, outer * parts),
           block_threads, context.stream, job, op.input.as<const T>());
  } else {
    launch("reduce", reduce_middle_axis_kernel<T>, blocks_for(context, outer * parts * strips),
           block_threads, context.stream, job, lanes, strips, op.input.as<const T>());
  }
  if (parts > 1) reduce_axis<float>(context, {partial, op.output, op.reduction, op.scale}, false);
}

}  // namespace

void run(const LaunchContext& context, const ops::Reduce& op) {
  with_real_type(op.input.type, [&]<class T>(T) { reduce_axis<T>(context, op, true); });
}

}  // namespace millrace::cuda
