#include "devices/support/attention_case.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <thread>

#include <millrace/devices/device.hpp>

namespace millrace::testing {
namespace {

constexpr double largest_projection = 2;
constexpr double largest_gradient = 1;

double square(double value) {
  return value * value;
}

}  // namespace

AttentionCase::AttentionCase(std::int64_t samples, std::int64_t length, std::int64_t heads,
                             std::int64_t size, std::int64_t key_heads, bool causal)
    : samples(samples),
      length(length),
      heads(heads),
      size(size),
      key_heads(key_heads > 0 ? key_heads : heads),
      causal(causal),
      projections(grid_values(packed().elements(), 1)),
      output_gradient(scaled(grid_values(merged().elements(), 2), 0.5)),
      kept(samples * heads * length * length, 1) {}

void AttentionCase::compute(double dropout) {
  output.assign(output_gradient.size(), 0);
  gradient.assign(projections.size(), 0);
  log_sums.assign(samples * heads * length, 0);
  output_squares.assign(output.size() / size, 0);
  gradient_squares.assign(gradient.size() / size, 0);
  std::atomic<std::int64_t> next = 0;
  std::vector<std::jthread> workers(std::min<std::int64_t>(usable_cores(), samples * heads));
  for (std::jthread& worker : workers) {
    worker = std::jthread([&] {
      const std::int64_t group = heads / key_heads;
      for (std::int64_t shared = next++; shared < samples * key_heads; shared = next++) {
        for (std::int64_t head = shared * group; head < (shared + 1) * group; ++head) {
          for (std::int64_t t = 0; t < length; ++t) compute_query(head, t, 1 / (1 - dropout));
          if (group > 1) note_partial_sums(head);
        }
      }
    });
  }
  for (std::jthread& worker : workers) worker.join();
}

void AttentionCase::note_partial_sums(std::int64_t head) {
  for (std::int64_t i = 0; i < 2 * length; ++i) {
    const std::int64_t at = packed_at(head, i / 2, 1 + static_cast<int>(i % 2));
    const auto [least, most] = std::minmax_element(&gradient[at], &gradient[at] + size);
    gradient_squares[at / size] += square(std::max(-*least, *most));
  }
}

void AttentionCase::compute_query(std::int64_t head, std::int64_t t, double gain) {
  const double scale = 1 / std::sqrt(size);
  const double* x = projections.data();
  const std::uint8_t* is_kept = &kept[((head * length) + t) * length];
  const std::int64_t query = packed_at(head, t, 0);
  const std::int64_t out = merged_at(head, t);
  const double* given = &output_gradient[out];
  const std::int64_t seen = causal ? t + 1 : length;
  Values chances(seen);
  Values slopes(seen);
  for (std::int64_t u = 0; u < seen; ++u) {
    const double* key = x + packed_at(head, u, 1);
    const double* value = x + packed_at(head, u, 2);
    double score = 0;
    double slope = 0;
    for (std::int64_t i = 0; i < size; ++i) {
      score += x[query + i] * key[i];
      slope += given[i] * value[i];
    }
    chances[u] = score * scale;
    slopes[u] = slope * is_kept[u] * gain;
  }
  const double largest = std::ranges::max(chances);
  double sum = 0;
  for (double& chance : chances) {
    chance = std::exp(chance - largest);
    sum += chance;
  }
  log_sums[(head * length) + t] = largest + std::log(sum);

  // Flash attention takes the mean slope from the rounded output, and so from rounded
  // probabilities. Its error enters each score's gradient.
  double mean_slope = 0;
  double mean_squares = 0;
  for (std::int64_t u = 0; u < seen; ++u) {
    chances[u] /= sum;
    mean_slope += chances[u] * slopes[u];
    mean_squares += square(chances[u] * slopes[u]);
    const double weight = chances[u] * is_kept[u] * gain;
    const std::int64_t value = packed_at(head, u, 2);
    for (std::int64_t i = 0; i < size; ++i) {
      output[out + i] += weight * x[value + i];
      gradient[value + i] += weight * given[i];
    }
    output_squares[out / size] += square(weight * largest_projection);
    gradient_squares[value / size] += square(weight * largest_gradient);
  }
  for (std::int64_t i = 0; i < size; ++i) mean_squares += square(given[i] * output[out + i]);
  mean_squares *= square(scale * largest_projection);

  gradient_squares[query / size] = mean_squares;
  for (std::int64_t u = 0; u < seen; ++u) {
    const double slope = chances[u] * (slopes[u] - mean_slope) * scale;
    const std::int64_t key = packed_at(head, u, 1);
    for (std::int64_t i = 0; i < size; ++i) {
      gradient[query + i] += slope * x[key + i];
      gradient[key + i] += slope * x[query + i];
    }
    const double term = square(slope * largest_projection);
    gradient_squares[query / size] += term;
    gradient_squares[key / size] += term + (square(chances[u]) * mean_squares);
  }
}

Values AttentionCase::slack(const Values& squares, DType type) const {
  const double half_step = once_rounded(type, {}).relative;
  Values result;
  for (const double sum : squares)
    result.insert(result.end(), size, 4 * half_step * std::sqrt(sum));
  return result;
}

}  // namespace millrace::testing
