#include <millrace/devices/cuda/kernels/general_kernels.hpp>
#include <millrace/devices/cuda/kernels/warp_rows.cuh>

namespace millrace::cuda {
namespace {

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

}  // namespace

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

}  // namespace millrace::cuda
