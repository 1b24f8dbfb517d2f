#include <bit>

#include <millrace/devices/cuda/kernels/general_kernels.hpp>
#include <millrace/devices/cuda/kernels/map.cuh>
#include <millrace/devices/cuda/kernels/warp_rows.cuh>

namespace millrace::cuda {
namespace {

struct Times {
  __device__ float operator()(float left, float right) const { return left * right; }
};

struct Activated {
  __device__ float operator()(float value) const {
    return is_tanh ? tanhf(value) : 1 / (1 + expf(-value));
  }

  bool is_tanh;
};

/// The slopes are (1 - y) y and (1 - y) (1 + y).
struct TimesActivationSlope {
  __device__ float operator()(float output, float gradient) const {
    return (1 - output) * (output + (is_tanh ? 1.0F : 0.0F)) * gradient;
  }

  bool is_tanh;
};

template <class T>
__global__ void row_softmax_kernel(const T* input, std::int64_t rows, std::int64_t width,
                                   T* output) {
  constexpr int n = pack_width<T>;
  for_each_warp_row(rows, [&](std::int64_t row) {
    const T* logits = input + (row * width);
    float largest = -INFINITY;
    for_each_lane_pack<n>(width, [&](std::int64_t column, std::int64_t available) {
      const Floats<n> pack = load_up_to<n>(logits + column, available);
      for (int k = 0; k < n; ++k) largest = k < available ? fmaxf(largest, pack[k]) : largest;
    });
    largest = team_max<warp_threads>(largest);
    float sum = 0;
    for_each_lane_pack<n>(width, [&](std::int64_t column, std::int64_t available) {
      const Floats<n> pack = load_up_to<n>(logits + column, available);
      for (int k = 0; k < n; ++k) sum += k < available ? expf(pack[k] - largest) : 0.0F;
    });
    const float scale = 1 / team_sum<warp_threads>(sum);
    for_each_lane_pack<n>(width, [&](std::int64_t column, std::int64_t available) {
      Floats<n> pack = load_up_to<n>(logits + column, available);
      for (int k = 0; k < n; ++k) pack[k] = expf(pack[k] - largest) * scale;
      store_up_to(output + (row * width) + column, available, pack);
    });
  });
}

template <class T>
__global__ void row_softmax_gradient_kernel(const T* output, const T* gradient, std::int64_t rows,
                                            std::int64_t width, T* result) {
  constexpr int n = pack_width<T>;
  for_each_warp_row(rows, [&](std::int64_t row) {
    const std::int64_t start = row * width;
    float mean = 0;
    for_each_lane_pack<n>(width, [&](std::int64_t column, std::int64_t available) {
      const Floats<n> weights = load_up_to<n>(output + start + column, available);
      const Floats<n> pack = load_up_to<n>(gradient + start + column, available);
      for (int k = 0; k < n; ++k) mean += weights[k] * pack[k];
    });
    mean = team_sum<warp_threads>(mean);
    for_each_lane_pack<n>(width, [&](std::int64_t column, std::int64_t available) {
      const Floats<n> weights = load_up_to<n>(output + start + column, available);
      Floats<n> pack = load_up_to<n>(gradient + start + column, available);
      for (int k = 0; k < n; ++k) pack[k] = weights[k] * (pack[k] - mean);
      store_up_to(result + start + column, available, pack);
    });
  });
}

/// Output row r is `scale` times `count` values of input row r / repeats. If the input's rows are
/// `is_single` values, each fills its output row.
struct RowCopy {
  std::int64_t rows, count;
  std::int64_t input_stride, output_stride;
  std::int64_t repeats = 1;
  float scale = 1;
  bool is_single = false;
};

template <class T>
__global__ void copy_rows_kernel(RowCopy copy, const T* input, T* output) {
  constexpr int n = pack_width<T>;
  const std::int64_t packs = (copy.count + n - 1) / n;
  for (std::int64_t task = thread_in_grid(); task < copy.rows * packs; task += grid_threads()) {
    const std::int64_t row = task / packs;
    const std::int64_t column = (task - (row * packs)) * n;
    const T* from = input + (row / copy.repeats * copy.input_stride);
    Floats<n> pack;
    if (copy.is_single) {
      for (int k = 0; k < n; ++k) pack[k] = widen(*from);
    } else {
      pack = load_up_to<n>(from + column, copy.count - column);
    }
    for (int k = 0; k < n; ++k) pack[k] *= copy.scale;
    store_up_to(output + (row * copy.output_stride) + column, copy.count - column, pack);
  }
}

template <class T>
void copy_rows(const char* name, const LaunchContext& context, const RowCopy& copy, const T* input,
               T* output) {
  const std::int64_t tasks = copy.rows * divide_up(copy.count, pack_width<T>);
  launch(name, copy_rows_kernel<T>, blocks_for(context, divide_up(tasks, block_threads)),
         block_threads, context.stream, copy, input, output);
}

template <class T>
__global__ void last_axis_sums_kernel(const T* input, std::int64_t rows, std::int64_t length,
                                      float scale, T* output) {
  constexpr int n = pack_width<T>;
  for_each_warp_row(rows, [&](std::int64_t row) {
    float sum = 0;
    for_each_lane_pack<n>(length, [&](std::int64_t column, std::int64_t available) {
      const Floats<n> pack = load_up_to<n>(input + (row * length) + column, available);
      for (int k = 0; k < n; ++k) sum += pack[k];
    });
    sum = team_sum<warp_threads>(sum);
    if (thread_in_warp() == 0) output[row] = narrow<T>(sum * scale);
  });
}

/// A block sums a strip of `lanes` packs, and its other threads share out the length.
struct MiddleSum {
  std::int64_t outer, length, inner;
  int lanes;
  std::int64_t strips;
  float scale;
};

template <class T>
__global__ void sum_middle_axis_kernel(MiddleSum job, const T* input, T* output) {
  constexpr int n = pack_width<T>;
  __shared__ float parts[n][block_threads];
  const int thread = thread_in_block();
  for (std::int64_t task = blockIdx.x; task < job.outer * job.strips; task += gridDim.x) {
    const std::int64_t item = task / job.strips;
    const std::int64_t column = ((task % job.strips * job.lanes) + (thread % job.lanes)) * n;
    const std::int64_t available = job.inner - column;
    Floats<n> sum{};
    for (std::int64_t row = thread / job.lanes; available > 0 && row < job.length;
         row += block_threads / job.lanes) {
      add_to(sum,
             load_up_to<n>(input + (((item * job.length) + row) * job.inner) + column, available));
    }
    for (int k = 0; k < n; ++k) parts[k][thread] = sum[k];
    __syncthreads();
    if (thread < job.lanes && available > 0) {
      for (int other = thread + job.lanes; other < block_threads; other += job.lanes) {
        for (int k = 0; k < n; ++k) sum[k] += parts[k][other];
      }
      for (int k = 0; k < n; ++k) sum[k] *= job.scale;
      store_up_to(output + (item * job.inner) + column, available, sum);
    }
    __syncthreads();  // the next task writes to the same array
  }
}

}  // namespace

void run(const LaunchContext& context, const ops::Multiply& op) {
  map_reals("multiply", context, Times{}, op.output, op.left, op.right);
}

void run(const LaunchContext& context, const ops::Activate& op) {
  map_reals("activate", context, Activated{op.function == ops::SmoothActivation::tanh}, op.output,
            op.input);
}

void run(const LaunchContext& context, const ops::ActivateGradient& op) {
  map_reals("activate_gradient", context,
            TimesActivationSlope{op.function == ops::SmoothActivation::tanh}, op.input_gradient,
            op.output, op.output_gradient);
}

void run(const LaunchContext& context, const ops::Softmax& op) {
  const std::int64_t rows = op.input.shape[0];
  with_real_type(op.input.type, [&]<class T>(T) {
    launch("softmax", row_softmax_kernel<T>, blocks_for_rows(context, rows), block_threads,
           context.stream, op.input.as<const T>(), rows, op.input.shape[1], op.output.as<T>());
  });
}

void run(const LaunchContext& context, const ops::SoftmaxGradient& op) {
  const std::int64_t rows = op.output.shape[0];
  with_real_type(op.output.type, [&]<class T>(T) {
    launch("softmax_gradient", row_softmax_gradient_kernel<T>, blocks_for_rows(context, rows),
           block_threads, context.stream, op.output.as<const T>(), op.output_gradient.as<const T>(),
           rows, op.output.shape[1], op.input_gradient.as<T>());
  });
}

void run(const LaunchContext& context, const ops::CopyColumns& op) {
  const RowCopy copy{op.input.shape[0], op.count, op.input.shape[1], op.output.shape[1]};
  with_real_type(op.input.type, [&]<class T>(T) {
    copy_rows("copy_columns", context, copy, op.input.as<const T>() + op.first_input,
              op.output.as<T>() + op.first_output);
  });
}

void run(const LaunchContext& context, const ops::SumAxis& op) {
  const std::int64_t outer = op.input.shape[0];
  const std::int64_t length = op.input.shape[1];
  const std::int64_t inner = op.input.shape[2];
  with_real_type(op.input.type, [&]<class T>(T) {
    if (inner == 1) {
      launch("sum_axis", last_axis_sums_kernel<T>, blocks_for_rows(context, outer), block_threads,
             context.stream, op.input.as<const T>(), outer, length, op.scale, op.output.as<T>());
      return;
    }
    const std::int64_t packs = divide_up(inner, pack_width<T>);
    const auto lanes =
        static_cast<int>(std::bit_ceil(std::min<std::uint64_t>(packs, +warp_threads)));
    const MiddleSum job{outer, length, inner, lanes, divide_up(packs, lanes), op.scale};
    launch("sum_axis", sum_middle_axis_kernel<T>, blocks_for(context, outer * job.strips),
           block_threads, context.stream, job, op.input.as<const T>(), op.output.as<T>());
  });
}

void run(const LaunchContext& context, const ops::RepeatAxis& op) {
  const std::int64_t outer = op.output.shape[0];
  const std::int64_t length = op.output.shape[1];
  const std::int64_t inner = op.output.shape[2];
  const RowCopy copy = inner == 1 ? RowCopy{outer, length, 1, length, 1, op.scale, true}
                                  : RowCopy{outer * length, inner, inner, inner, length, op.scale};
  with_real_type(op.input.type, [&]<class T>(T) {
    copy_rows("repeat_axis", context, copy, op.input.as<const T>(), op.output.as<T>());
  });
}

}  // namespace millrace::cuda
