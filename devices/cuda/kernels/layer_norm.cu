#include <cmath>

#include <millrace/devices/cuda/kernels/row_dropout.cuh>
#include <millrace/devices/cuda/kernels/sequence_kernels.hpp>
#include <millrace/devices/cuda/kernels/warp_rows.cuh>

// Each row is passed over several times in quick succession, so that only the first pass has to
// come from the GPU's memory.

namespace millrace::cuda {
namespace {

template <class T>
struct NormRows {
  __device__ float if_centred(float term) const { return bias != nullptr ? term : 0.0F; }

  template <int N>
  __device__ Floats<N> bias_at(std::int64_t column) const {
    return bias != nullptr ? load_up_to<N>(bias + column, width - column) : Floats<N>{};
  }

  __device__ void keep_moments(std::int64_t row, float centre, float inverse) const {
    if (inverse_deviation == nullptr || thread_in_warp() != 0) return;
    if (mean != nullptr) mean[row] = centre;
    inverse_deviation[row] = inverse;
  }

  const T *input, *residual;
  const float *scale, *bias;  // an RMS norm has no bias, and its mean is 0
  T *sum, *output;
  float *mean, *inverse_deviation;
  std::int64_t rows, width;
  float epsilon;
  RowDropout dropout;
};

template <class T>
__global__ void layer_norm_kernel(NormRows<T> op) {
  constexpr int n = pack_width<T>;
  const auto width = static_cast<float>(op.width);
  for_each_warp_row(op.rows, [&](std::int64_t row) {
    const std::int64_t start = row * op.width;
    const RowDropout::Row mask = op.dropout.of_row(row, op.width);
    float total = 0;
    for_each_lane_pack<n>(op.width, [&](std::int64_t column, std::int64_t available) {
      Floats<n> values = load_up_to<n>(op.input + start + column, available);
      if (op.residual != nullptr) {
        Floats<n> residual = load_up_to<n>(op.residual + start + column, available);
        if (op.dropout.keys != nullptr) mask.apply<T>(column, residual);
        add_to(values, residual);
        store_up_to(op.sum + start + column, available, values);
      }
      for (const float value : values.elements) total += value;
    });
    const float estimate = op.if_centred(team_sum<warp_threads>(total) / width);

    // The distances correct the estimate, which knows nothing of how the sum was rounded.
    const T* source = (op.residual != nullptr ? op.sum : op.input) + start;
    float distances = 0;
    float squares = 0;
    for_each_lane_pack<n>(op.width, [&](std::int64_t column, std::int64_t available) {
      const Floats<n> values = load_up_to<n>(source + column, available);
      for (int k = 0; k < n; ++k) {
        const float distance = k < available ? values[k] - estimate : 0.0F;
        distances += distance;
        squares += distance * distance;
      }
    });
    const float correction = op.if_centred(team_sum<warp_threads>(distances) / width);
    const float variance = (team_sum<warp_threads>(squares) / width) - (correction * correction);
    const float inverse = 1 / sqrtf((variance < 0 ? 0.0F : variance) + op.epsilon);
    op.keep_moments(row, estimate + correction, inverse);

    for_each_lane_pack<n>(op.width, [&](std::int64_t column, std::int64_t available) {
      Floats<n> values = load_up_to<n>(source + column, available);
      const Floats<n> scale = load_up_to<n>(op.scale + column, available);
      const Floats<n> bias = op.template bias_at<n>(column);
      for (int k = 0; k < n; ++k) {
        values[k] = ((values[k] - estimate - correction) * inverse * scale[k]) + bias[k];
      }
      store_up_to(op.output + start + column, available, values);
    });
  });
}

}  // namespace

void run(const LaunchContext& context, const ops::LayerNorm& op) {
  const std::int64_t rows = op.input.shape[0];
  with_real_type(op.input.type, [&]<class T>(T) {
    launch("layer_norm", layer_norm_kernel<T>, blocks_for_rows(context, rows), block_threads,
           context.stream,
           NormRows<T>{op.input.as<T>(), op.residual.as<T>(), op.scale.as<float>(),
                       op.bias.as<float>(), op.sum.as<T>(), op.output.as<T>(), op.mean.as<float>(),
                       op.inverse_deviation.as<float>(), rows, op.input.shape[1], op.epsilon,
                       RowDropout::of(op.dropout, rows)});
  });
}

}  // namespace millrace::cuda
