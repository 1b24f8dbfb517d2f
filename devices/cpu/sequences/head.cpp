#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include <millrace/devices/cpu/loops.hpp>
#include <millrace/devices/cpu/matmul.hpp>
#include <millrace/devices/cpu/panels.hpp>
#include <millrace/devices/cpu/sequences/head.hpp>
#include <millrace/devices/cpu/sequences/loops.hpp>
#include <millrace/devices/ops.hpp>

namespace millrace::cpu {
namespace {

constexpr std::int64_t band_queries = 32;

/// A cache line before each row of scores. Rows then fall into different sets of the cache, and
/// dropout may start one element early and end with a whole vector.
constexpr std::int64_t score_margin = 16;

/// Hands out the parts of a head's room.
class HeadRoom {
 public:
  static constexpr std::int64_t most_matrices = 5;  // as large as the keys
  static constexpr std::int64_t most_band_matrices = 2;
  static constexpr std::int64_t most_score_rows = (2 * band_queries) + 2;

  HeadRoom(float* start, std::int64_t keys, std::int64_t size)
      : next_(start), keys_(Panels::padded(keys)), size_(Panels::padded(size)) {}

  float* matrix() { return take(keys_ * size_); }
  float* band_matrix() { return take(band_queries * size_); }
  loops::Rows<float> scores(std::int64_t rows) {
    const std::int64_t step = keys_ + score_margin;
    return {take(rows * step) + score_margin, step};
  }

  std::int64_t floats() const {
    return (((most_matrices * keys_) + (most_band_matrices * band_queries)) * size_) +
           (most_score_rows * (keys_ + score_margin)) + score_margin;
  }

 private:
  float* take(std::int64_t count) { return std::exchange(next_, next_ + count); }

  float* next_;
  std::int64_t keys_, size_;
};

float score_scale(const Head& head) {
  return 1 / std::sqrt(static_cast<float>(head.size));
}

/// Applies a query's dropout to a row of scores.
void drop_scores(const Head& head, std::int64_t query, const float* from, float* to) {
  const HeadDropout& dropout = head.dropout;
  const std::int64_t first = dropout.first_draw + (query * head.length);
  const std::int64_t early = first % 2;  // the loop starts at an even draw
  const std::int64_t count =
      (head.seen_by(query) - 1 + early + score_margin) / score_margin * score_margin;
  loops::dropout(from - early, count, to - early, dropout.key, first - early,
                 ops::dropout_threshold(dropout.probability), 1 / (1 - dropout.probability));
}

void divide_row(float* row, std::int64_t count, float divisor) {
  loops::widen({row, {}}, 0, count, row, 1 / divisor);
}

}  // namespace

std::int64_t head_room(std::int64_t keys, std::int64_t size) {
  return HeadRoom(nullptr, keys, size).floats();
}

void attend(const Head& head, loops::Rows<float> output, float* log_sums, float* room) {
  const std::int64_t size = head.size;
  const std::int64_t all = head.earlier + head.length;
  HeadRoom parts(room, all, size);
  const Panels keys = Panels::of_transposed(head.keys, size, all, parts.matrix());
  const Panels values = Panels::of(head.values, all, size, parts.matrix());
  const loops::Rows<float> scores = parts.scores(band_queries);
  const float scale = score_scale(head);
  for (std::int64_t top = 0; top < head.length; top += band_queries) {
    const std::int64_t rows = std::min(band_queries, head.length - top);
    const std::int64_t reach = head.seen_by(top + rows - 1);
    keys.multiply({head.queries[top], head.queries.step}, rows, size, reach, scores);
    std::array<float, band_queries> sums{};
    for (std::int64_t row = 0; row < rows; ++row) {
      const std::int64_t seen = head.seen_by(top + row);
      const loops::ScoreSums weights = loops::weigh_scores(scores[row], {seen, reach}, scale);
      sums[row] = weights.sum;
      if (log_sums != nullptr) log_sums[top + row] = weights.largest + std::log(weights.sum);
      if (head.dropout.probability > 0) drop_scores(head, top + row, scores[row], scores[row]);
    }
    values.multiply({scores.start, scores.step}, rows, reach, size, {output[top], output.step});
    for (std::int64_t row = 0; row < rows; ++row) divide_row(output[top + row], size, sums[row]);
  }
}

void attend_once(const Head& head, float* output, float* room) {
  const std::int64_t seen = head.earlier + 1;
  multiply_small({head.queries[0], head.keys[0], room, 1, seen, head.size, Transposed::right});
  const float sum = loops::weigh_scores(room, {seen, seen}, score_scale(head)).sum;
  multiply_small({room, head.values[0], output, 1, head.size, seen});
  divide_row(output, head.size, sum);
}

void attend_backward(const Head& head, const HeadGradient& gradient, float* room) {
  const std::int64_t size = head.size;
  const std::int64_t length = head.length;
  HeadRoom parts(room, length, size);
  const Panels keys_across = Panels::of_transposed(head.keys, size, length, parts.matrix());
  const Panels values_across = Panels::of_transposed(head.values, size, length, parts.matrix());
  const Panels keys = Panels::of(head.keys, length, size, parts.matrix());
  const loops::Rows<float> key_sums{parts.matrix(), size};
  const loops::Rows<float> value_sums{parts.matrix(), size};
  float* query_room = parts.band_matrix();
  float* gradient_room = parts.band_matrix();
  const loops::Rows<float> scores = parts.scores(band_queries);
  const loops::Rows<float> slopes = parts.scores(band_queries);
  float* ones = parts.scores(1).start;
  float* mask = head.dropout.probability > 0 ? parts.scores(1).start : nullptr;
  std::fill_n(ones, length, 1.0F);
  const float scale = score_scale(head);

  // The last band reaches every key, so it goes first and starts the sums.
  for (std::int64_t end = length; end > 0;) {
    const std::int64_t top = (end - 1) / band_queries * band_queries;
    const std::int64_t rows = end - top;
    const std::int64_t reach = head.seen_by(end - 1);
    const loops::Rows<const float> queries{head.queries[top], head.queries.step};
    const loops::Rows<const float> given{gradient.output_gradient[top],
                                         gradient.output_gradient.step};
    keys_across.multiply({queries.start, queries.step}, rows, size, reach, scores);
    values_across.multiply({given.start, given.step}, rows, size, reach, slopes);
    for (std::int64_t row = 0; row < rows; ++row) {
      const std::int64_t query = top + row;
      if (mask != nullptr) drop_scores(head, query, ones, mask);
      loops::score_gradient({scores[row], slopes[row], mask, scale, gradient.log_sums[query],
                             loops::dot(given[row], gradient.output[query], size)},
                            {head.seen_by(query), reach});
    }
    keys.multiply({slopes.start, slopes.step}, rows, reach, size,
                  {gradient.queries[top], gradient.queries.step});
    const bool adds = end < length || !gradient.is_first;
    Panels::of(queries, rows, size, query_room)
        .multiply({slopes.start, 1, slopes.step}, reach, rows, size, key_sums, adds);
    Panels::of(given, rows, size, gradient_room)
        .multiply({scores.start, 1, scores.step}, reach, rows, size, value_sums, adds);
    end = top;
  }
  if (!gradient.is_last) return;
  loops::copy_rows(key_sums.start, size, length, size, gradient.keys.start, gradient.keys.step);
  loops::copy_rows(value_sums.start, size, length, size, gradient.values.start,
                   gradient.values.step);
}

}  // namespace millrace::cpu
