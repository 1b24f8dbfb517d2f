#include <cmath>

#include <millrace/devices/cuda/kernels/sequence_kernels.hpp>
#include <millrace/devices/cuda/kernels/warp_rows.cuh>
#include <millrace/devices/random.hpp>

namespace millrace::cuda {
namespace {

/// One query's row of scores.
struct ScoreRow {
  /// What dropout multiplies a probability by.
  __device__ float kept(std::int64_t column) const {
    if (threshold == 0) return boost;
    const auto element = static_cast<std::uint64_t>(first_element + column);
    const std::uint64_t draw = random.at(element / 2);
    const auto bits = static_cast<std::uint32_t>(element % 2 == 0 ? draw : draw >> 32U);
    return bits >= threshold ? boost : 0.0F;
  }

  std::int64_t start;    // in the scores
  std::int64_t visible;  // the columns that the mask leaves
  std::int64_t index;    // in the log sums
  std::int64_t first_element;
  Random random;
  std::uint32_t threshold;
  float boost;
};

struct ScoreRows {
  explicit ScoreRows(const AttentionSoftmax& op)
      : scores(op.scores.as<float>()),
        log_sums(op.attention.log_sums.as<float>()),
        keys(op.attention.dropout.keys.as<std::uint64_t>()),
        count(op.scores.shape[0] * op.scores.shape[1]),
        length(op.scores.shape[1]),
        pitch(op.scores.shape[2]),
        heads(op.attention.output.shape[2]),
        first(op.first),
        step(op.step),
        site(op.attention.dropout.site),
        threshold(ops::dropout_threshold(op.attention.dropout.probability)),
        boost(1 / (1 - op.attention.dropout.probability)),
        scale(1 / std::sqrt(static_cast<float>(op.attention.output.shape[3]))),
        causal(op.attention.causal) {}

  __device__ ScoreRow operator[](std::int64_t row) const {
    const std::int64_t head = first + (row / length * step);
    const std::int64_t query = row % length;
    return {row * pitch,
            causal ? query + 1 : length,
            (head * length) + query,
            ((head % heads * length) + query) * length,
            threshold == 0 ? Random(0) : Random(keys[head / heads]).fork(site),
            threshold,
            boost};
  }

  /// Scaled, and minus infinity under the mask.
  template <int N>
  __device__ Floats<N> read(const ScoreRow& row, std::int64_t column) const {
    Floats<N> values = load_up_to<N>(scores + row.start + column, row.visible - column);
    for (int k = 0; k < N; ++k)
      values[k] = column + k < row.visible ? values[k] * scale : -INFINITY;
    return values;
  }

  const float* scores;
  float* log_sums;
  const std::uint64_t* keys;
  std::int64_t count, length, pitch, heads, first, step;
  std::uint32_t site, threshold;
  float boost, scale;
  bool causal;
};

template <class T>
__global__ void attention_softmax_kernel(ScoreRows rows, T* probabilities) {
  constexpr int n = pack_width<T>;
  for_each_warp_row(rows.count, [&](std::int64_t index) {
    const ScoreRow row = rows[index];
    float largest = -INFINITY;
    for_each_lane_pack<n>(row.visible, [&](std::int64_t column, std::int64_t) {
      for (const float score : rows.read<n>(row, column).elements) largest = fmaxf(largest, score);
    });
    largest = team_max<warp_threads>(largest);
    float total = 0;
    for_each_lane_pack<n>(row.visible, [&](std::int64_t column, std::int64_t) {
      for (const float score : rows.read<n>(row, column).elements) total += expf(score - largest);
    });
    total = team_sum<warp_threads>(total);
    if (rows.log_sums != nullptr && thread_in_warp() == 0) {
      rows.log_sums[row.index] = largest + logf(total);
    }

    const float inverse = 1 / total;
    for_each_lane_pack<n>(rows.pitch, [&](std::int64_t column, std::int64_t) {
      Floats<n> values{};
      if (column < row.visible) {
        values = rows.read<n>(row, column);
        for (int k = 0; k < n; ++k) {
          values[k] = expf(values[k] - largest) * inverse * row.kept(column + k);
        }
      }
      store(probabilities, values, (row.start + column) / n);
    });
  });
}

template <class T>
__global__ void attention_softmax_gradient_kernel(ScoreRows rows, const float* probability_gradient,
                                                  T* probabilities, T* score_gradient) {
  constexpr int n = pack_width<T>;
  for_each_warp_row(rows.count, [&](std::int64_t index) {
    const ScoreRow row = rows[index];
    const float log_sum = rows.log_sums[row.index];
    // Calls `body(k, probability, dropout's factor, gradient before dropout)` for a pack.
    const auto for_each_term = [&](std::int64_t column, auto body) {
      const Floats<n> scores = rows.read<n>(row, column);
      const Floats<n> gradients =
          load_up_to<n>(probability_gradient + row.start + column, row.visible - column);
      for (int k = 0; k < n; ++k) {
        const float kept = row.kept(column + k);
        body(k, expf(scores[k] - log_sum), kept, gradients[k] * kept);
      }
    };

    float expected = 0;
    for_each_lane_pack<n>(row.visible, [&](std::int64_t column, std::int64_t) {
      for_each_term(column, [&](int, float probability, float, float gradient) {
        expected += probability * gradient;
      });
    });
    expected = team_sum<warp_threads>(expected);

    for_each_lane_pack<n>(rows.pitch, [&](std::int64_t column, std::int64_t) {
      Floats<n> dropped{};
      Floats<n> gradients{};
      if (column < row.visible) {
        for_each_term(column, [&](int k, float probability, float kept, float gradient) {
          dropped[k] = probability * kept;
          gradients[k] = probability * (gradient - expected) * rows.scale;
        });
      }
      store(probabilities, dropped, (row.start + column) / n);
      store(score_gradient, gradients, (row.start + column) / n);
    });
  });
}

__global__ void seed_dropout_kernel(const std::uint64_t* keys, std::uint32_t site,
                                    std::int64_t* seed, std::int64_t* offset) {
  *seed = static_cast<std::int64_t>(Random(keys[0]).fork(site).key());
  *offset = 0;
}

}  // namespace

void run(const LaunchContext& context, const AttentionSoftmax& op) {
  const ScoreRows rows(op);
  with_real_type(op.probabilities.type, [&]<class T>(T) {
    launch("attention_softmax", attention_softmax_kernel<T>, blocks_for_rows(context, rows.count),
           block_threads, context.stream, rows, op.probabilities.as<T>());
  });
}

void run(const LaunchContext& context, const AttentionSoftmaxGradient& op) {
  const ScoreRows rows(op.forward);
  with_real_type(op.score_gradient.type, [&]<class T>(T) {
    launch("attention_softmax_gradient", attention_softmax_gradient_kernel<T>,
           blocks_for_rows(context, rows.count), block_threads, context.stream, rows,
           op.probability_gradient.as<const float>(), op.forward.probabilities.as<T>(),
           op.score_gradient.as<T>());
  });
}

void run(const LaunchContext& context, const SeedDropout& op) {
  launch("seed_dropout", seed_dropout_kernel, 1, 1, context.stream,
         op.dropout.keys.as<const std::uint64_t>(), op.dropout.site, op.seed, op.offset);
}

}  // namespace millrace::cuda
