#pragma once

#include <cstdint>
#include <vector>

#include "devices/support/numbers.hpp"

namespace millrace::testing {

/// One attention's tensors, and its results by plain f64 loops. A `head` counts through all
/// samples.
struct AttentionCase {
  AttentionCase(std::int64_t samples, std::int64_t length, std::int64_t heads, std::int64_t size,
                std::int64_t key_heads = 0, bool causal = true);

  Shape packed() const { return {samples, length, heads + (2 * key_heads), size}; }
  Shape merged() const { return {samples, length, heads, size}; }
  std::int64_t packed_at(std::int64_t head, std::int64_t t, int part) const {
    const std::int64_t own = head % heads;
    const std::int64_t place =
        part == 0 ? own : heads + ((part - 1) * key_heads) + (own * key_heads / heads);
    return ((((head / heads * length) + t) * (heads + (2 * key_heads))) + place) * size;
  }
  std::int64_t merged_at(std::int64_t head, std::int64_t t) const {
    return ((((head / heads * length) + t) * heads) + (head % heads)) * size;
  }

  /// Fills in the results, on all cores.
  void compute(double dropout = 0);

  /// How far 16-bit factors may move each value of the output, or of the gradient.
  ///
  /// Such a result is a sum of terms a, each with a probability or a score's gradient that was
  /// rounded by up to u, the type's half step. These errors are independent and even about 0, so
  /// their sum has a variance of at most u^2 sum(a^2) / 3, and passes 4 u sqrt(sum(a^2)) with a
  /// chance below 2 exp(-24). The `squares` bound sum(a^2), taking each term's other factor at its
  /// largest, which is 1.7 times its root mean square; that leaves room for rounding twice.
  /// Where heads share keys, the sum so far after each of them is such a term too.
  Values slack(const Values& squares, DType type) const;

  std::int64_t samples, length, heads, size, key_heads;
  bool causal;
  Values projections, output_gradient;
  std::vector<std::uint8_t> kept;  // by dropout, [samples, heads, length, length]
  Values output, log_sums, gradient;
  Values output_squares, gradient_squares;  // one for each `size` values

 private:
  void compute_query(std::int64_t head, std::int64_t t, double gain);
  void note_partial_sums(std::int64_t head);
};

}  // namespace millrace::testing
