#include <millrace/devices/cuda/kernels/row_dropout.cuh>
#include <millrace/devices/cuda/kernels/sequence_kernels.hpp>
#include <millrace/devices/cuda/kernels/warp_rows.cuh>

namespace millrace::cuda {
namespace {

template <class T>
struct NormGradientRows {
  __device__ float mean_of(std::int64_t row) const { return mean != nullptr ? mean[row] : 0.0F; }
  __device__ float if_centred(float term) const { return mean != nullptr ? term : 0.0F; }

  /// Calls `body(k, output gradient, normalised input)` for a pack. Both are finite past the row's
  /// end, and the gradient is 0 there.
  template <int N, class Body>
  __device__ void for_each_pair(std::int64_t row, std::int64_t column, Body body) const {
    const std::int64_t at = (row * width) + column;
    const Floats<N> gradients = load_up_to<N>(output_gradient + at, width - column);
    const Floats<N> values = load_up_to<N>(input + at, width - column);
    const float centre = mean_of(row);
    const float inverse = inverse_deviation[row];
    for (int k = 0; k < N; ++k) body(k, gradients[k], (values[k] - centre) * inverse);
  }

  /// For a whole warp.
  __device__ void write_input_gradient(std::int64_t row) const {
    constexpr int n = pack_width<T>;
    float plain = 0;
    float weighted = 0;
    for_each_lane_pack<n>(width, [&](std::int64_t column, std::int64_t available) {
      const Floats<n> scales = load_up_to<n>(scale + column, available);
      for_each_pair<n>(row, column, [&](int k, float gradient, float normal) {
        plain += gradient * scales[k];
        weighted += gradient * scales[k] * normal;
      });
    });
    plain = if_centred(team_sum<warp_threads>(plain) / static_cast<float>(width));
    weighted = team_sum<warp_threads>(weighted) / static_cast<float>(width);

    const float inverse = inverse_deviation[row];
    for_each_lane_pack<n>(width, [&](std::int64_t column, std::int64_t available) {
      const std::int64_t at = (row * width) + column;
      const Floats<n> scales = load_up_to<n>(scale + column, available);
      Floats<n> result{};
      if (sum_gradient != nullptr) result = load_up_to<n>(sum_gradient + at, available);
      for_each_pair<n>(row, column, [&](int k, float gradient, float normal) {
        result[k] += ((gradient * scales[k]) - plain - (normal * weighted)) * inverse;
      });
      store_up_to(input_gradient + at, available, result);
    });
  }

  /// For a whole warp, of which each thread reads what it has just written.
  __device__ void write_residual_gradient(std::int64_t row) const {
    constexpr int n = pack_width<T>;
    const RowDropout::Row mask = dropout.of_row(row, width);
    for_each_lane_pack<n>(width, [&](std::int64_t column, std::int64_t available) {
      Floats<n> values = load_up_to<n>(input_gradient + (row * width) + column, available);
      mask.apply<T>(column, values);
      store_up_to(residual_gradient + (row * width) + column, available, values);
    });
  }

  /// For a whole block, which adds some rows' terms to its own row of the partial sums.
  __device__ void add_parameter_terms(std::int64_t first, std::int64_t end, bool starts) const {
    constexpr int n = pack_width<float>;
    for (std::int64_t column = thread_in_block() * n; column < width; column += block_threads * n) {
      float* scale_part = parts + (blockIdx.x * width * groups) + column;
      float* bias_part = scale_part + width;
      Floats<n> scales{};
      Floats<n> biases{};
      if (!starts) {
        scales = load_up_to<n>(scale_part, width - column);
        biases = load_up_to<n>(bias_part, width - column);
      }
      for (std::int64_t row = first; row < end; ++row) {
        for_each_pair<n>(row, column, [&](int k, float gradient, float normal) {
          scales[k] += gradient * normal;
          biases[k] += gradient;
        });
      }
      store_up_to(scale_part, width - column, scales);
      store_up_to(bias_part, width - column, biases);
      if (groups == 2) continue;

      Floats<n> sums{};
      if (!starts) sums = load_up_to<n>(bias_part + width, width - column);
      for (std::int64_t row = first; row < end; ++row) {
        add_to(sums, load_up_to<n>(residual_gradient + (row * width) + column, width - column));
      }
      store_up_to(bias_part + width, width - column, sums);
    }
  }

  const T *output_gradient, *input, *sum_gradient;
  const float *scale, *mean, *inverse_deviation;  // an RMS norm has no mean
  T *input_gradient, *residual_gradient;          // the same without dropout
  /// [blocks, groups * width], for the scale, the bias and any bias of the residual; or null.
  float* parts;
  std::int64_t rows, width;
  int groups;
  RowDropout dropout;
};

/// For any rows. It passes over each several times, of which only the first has to come from
/// memory.
template <class T>
__global__ void __launch_bounds__(block_threads, 4)
    layer_norm_gradient_kernel(NormGradientRows<T> op) {
  const std::int64_t own_first = static_cast<std::int64_t>(blockIdx.x) * block_warps;
  for (std::int64_t first = own_first; first < op.rows; first += grid_threads() / warp_threads) {
    const std::int64_t end = std::min(first + block_warps, op.rows);
    const std::int64_t row = first + (thread_in_block() / warp_threads);
    if (row < end) op.write_input_gradient(row);
    if (row < end && op.dropout.keys != nullptr) op.write_residual_gradient(row);
    if (op.parts == nullptr) continue;
    __syncthreads();  // all these rows are in the cache now
    op.add_parameter_terms(first, end, first == own_first);
  }
}

constexpr int held_rows = 4;
constexpr int most_holders = 384;

__device__ Floats<2> sum_of_warps(const Pack<float, 2>* of_warp, int threads) {
  Floats<2> totals{};
#pragma unroll 1
  for (int warp = 0; warp * warp_threads < threads; ++warp) {
    add_to(totals, load<2>(of_warp[warp].elements));
  }
  return totals;
}

/// With dropout, masks a row's `pack` and stores it as pack `at` of the residual's gradient.
template <class T, int N>
__device__ void store_dropped(const NormGradientRows<T>& op, std::int64_t row, int pack,
                              std::int64_t at, Floats<N>& values) {
  if (op.dropout.keys == nullptr) return;
  op.dropout.of_row(row, op.width).template apply<T>(pack * N, values);
  store(op.residual_gradient, values, at);
}

/// Writes one pack of each of this block's partial sums.
template <class T, int N>
__device__ void store_parts(const NormGradientRows<T>& op, const Floats<N>* sums, int packs,
                            int pack) {
#pragma unroll
  for (int group = 0; group < 3; ++group) {
    const std::int64_t part = (std::int64_t{blockIdx.x} * op.groups) + group;
    if (group < op.groups) store(op.parts, sums[group], (part * packs) + pack);
  }
}

/// For rows of whole packs, of which a block has a thread for each. A thread keeps its columns'
/// sums and a few rows in registers, so everything is read once.
template <class T>
__global__ void __launch_bounds__(most_holders) held_rows_gradient_kernel(NormGradientRows<T> op) {
  constexpr int n = pack_width<T>;
  __shared__ Pack<float, 2> of_warp[2][held_rows][most_holders / warp_threads];
  const int packs = static_cast<int>(op.width / n);
  const int pack = thread_in_block();
  const Floats<n> scale = load_up_to<n>(op.scale + (pack < packs ? pack * n : 0), n);
  const float share = 1 / static_cast<float>(op.width);
  Floats<n> sums[3]{};
  int turn = 0;  // so that no warp overwrites what another has yet to read
  for (std::int64_t first = std::int64_t{blockIdx.x} * held_rows; first < op.rows;
       first += std::int64_t{gridDim.x} * held_rows, turn = 1 - turn) {
    const int owned =
        pack < packs ? static_cast<int>(std::min(op.rows - first, std::int64_t{held_rows})) : 0;
    HeldPack<T> gradients[held_rows]{}, inputs[held_rows]{}, passed[held_rows]{};
    Floats<held_rows> mean{}, inverse{};
#pragma unroll
    for (int row = 0; row < held_rows; ++row) {
      if (row >= owned) continue;
      const std::int64_t at = ((first + row) * packs) + pack;
      gradients[row] = HeldPack<T>::at(op.output_gradient, at);
      inputs[row] = HeldPack<T>::at(op.input, at);
      if (op.sum_gradient != nullptr) passed[row] = HeldPack<T>::at(op.sum_gradient, at);
      mean[row] = op.mean_of(first + row);
      inverse[row] = op.inverse_deviation[first + row];
    }
#pragma unroll
    for (int row = 0; row < held_rows; ++row) {
      const Floats<n> gradient = gradients[row].values();
      const Floats<n> input = inputs[row].values();
      float plain = 0;
      float weighted = 0;
      for (int k = 0; k < n; ++k) {
        const float term = gradient[k] * ((input[k] - mean[row]) * inverse[row]);
        sums[0][k] += term;
        sums[1][k] += gradient[k];
        plain = fmaf(gradient[k], scale[k], plain);
        weighted = fmaf(term, scale[k], weighted);
      }
      const Pack<float, 2> both{team_sum<warp_threads>(plain), team_sum<warp_threads>(weighted)};
      if (thread_in_warp() == 0) of_warp[turn][row][thread_in_block() / warp_threads] = both;
    }
    __syncthreads();
#pragma unroll
    for (int row = 0; row < held_rows; ++row) {
      if (row >= owned) continue;
      const Floats<2> totals = sum_of_warps(of_warp[turn][row], packs);
      const Floats<n> gradient = gradients[row].values();
      const Floats<n> input = inputs[row].values();
      Floats<n> result = passed[row].values();
      const float offset = op.if_centred(-totals[0] * share);
      const float slope = totals[1] * share * inverse[row];
      for (int k = 0; k < n; ++k) {
        const float centred = fmaf(gradient[k], scale[k], offset);
        result[k] = widen(
            narrow<T>(fmaf(fmaf(mean[row] - input[k], slope, centred), inverse[row], result[k])));
      }
      const std::int64_t at = ((first + row) * packs) + pack;
      store(op.input_gradient, result, at);
      store_dropped(op, first + row, pack, at, result);
      add_to(sums[2], result);
    }
  }
  if (op.parts != nullptr && pack < packs) store_parts(op, sums, packs, pack);
}

template <class T>
void differentiate(const LaunchContext& context, unsigned blocks, const NormGradientRows<T>& op) {
  constexpr int n = pack_width<T>;
  const auto is_aligned = [](const auto*... arrays) { return (starts_pack<n>(arrays) && ...); };
  if (op.width % n != 0 || op.width / n > most_holders ||
      !is_aligned(op.output_gradient, op.input, op.sum_gradient, op.input_gradient,
                  op.residual_gradient)) {
    return launch("layer_norm_gradient", layer_norm_gradient_kernel<T>, blocks, block_threads,
                  context.stream, op);
  }
  launch("layer_norm_gradient", held_rows_gradient_kernel<T>, blocks,
         static_cast<unsigned>(divide_up(op.width / n, warp_threads) * warp_threads),
         context.stream, op);
}

/// It depends on the shape alone, and so do the sums' bits. The most is one wave on an H100.
Shape partial_sums_shape(const ops::LayerNormGradient& op) {
  constexpr std::int64_t most = 528;
  return {std::min(divide_up(op.input.shape[0], block_warps), most),
          (op.residual_bias_gradient ? 3 : 2) * op.input.shape[1]};
}

}  // namespace

std::size_t workspace_bytes(const ops::LayerNormGradient& op) {
  return partial_sums_shape(op).elements() * sizeof(float);
}

void run(const LaunchContext& context, const ops::LayerNormGradient& op, std::byte* workspace) {
  const Shape shape = partial_sums_shape(op);
  const std::int64_t rows = op.input.shape[0];
  const std::int64_t width = op.input.shape[1];
  const bool sums = op.scale_gradient || op.bias_gradient || op.residual_bias_gradient;
  const TensorView parts{sums ? workspace : nullptr, shape};
  const TensorView& residual = op.residual_gradient ? op.residual_gradient : op.input_gradient;
  with_real_type(op.input.type, [&]<class T>(T) {
    differentiate(context, static_cast<unsigned>(shape[0]),
                  NormGradientRows<T>{
                      op.output_gradient.as<T>(), op.input.as<T>(), op.sum_gradient.as<T>(),
                      op.scale.as<float>(), op.mean.as<float>(), op.inverse_deviation.as<float>(),
                      op.input_gradient.as<T>(), residual.as<T>(), parts.as<float>(), rows, width,
                      static_cast<int>(shape[1] / width), RowDropout::of(op.dropout, rows)});
  });
  if (!sums) return;
  run(context, SumRowGroups{parts,
                            width,
                            {op.scale_gradient.as<float>(), op.accumulate},
                            {op.bias_gradient.as<float>(), op.accumulate},
                            {op.residual_bias_gradient.as<float>(), op.accumulate_residual_bias}});
}

}  // namespace millrace::cuda
