#include <cmath>
#include <span>

#include <oneapi/tbb/global_control.h>

#include <millrace/devices/cpu/matmul.hpp>

#include "devices/support/rig.hpp"

namespace millrace::testing {
namespace {

using cpu::Transposed;

/// A matmul with every option that its layout allows. The operands repeat with a short period, so
/// that plain loops need to compute only one period of the result.
struct PeriodicMatmul {
  static constexpr std::int64_t period = 7;

  PeriodicMatmul(const Shape& shape, Transposed transposed,
                 Values (*draw)(std::int64_t, std::uint64_t))
      : rows(shape[0]), depth(shape[1]), columns(shape[2]), transposed(transposed) {
    const Values a = draw(period * depth, 1);
    const Values b = draw(period * depth, 2);
    const auto lay_out = [&](const Values& from, std::int64_t count, bool depth_is_outer) {
      std::vector<float> matrix(count * depth);
      for (std::int64_t i = 0; i < count * depth; ++i) {
        matrix[depth_is_outer ? (i % depth * count) + (i / depth) : i] =
            static_cast<float>(from[i % (period * depth)]);
      }
      return matrix;
    };
    left = lay_out(a, rows, transposed == Transposed::left);
    right = lay_out(b, columns, transposed != Transposed::right);
    for (std::int64_t i = 0; i < period * period * depth; ++i) {
      const double factor = a[(i / depth / period * depth) + (i % depth)];
      block[i / depth] += factor * b[i % (period * depth)];
      if (i / depth % period == 0) row_sums[i / depth / period] += factor;
    }
  }

  /// Twice (the matmul + 1), and then the sums of a transposed `left`'s rows, plus 1.
  std::vector<float> compute(int threads) const {
    const tbb::global_control pool(tbb::global_control::max_allowed_parallelism, threads);
    cpu::Workers workers(threads);
    cpu::Scratch scratch;
    const bool has_bias = transposed == Transposed::right;
    const bool has_sums = transposed == Transposed::left;
    const std::vector<float> bias(columns, 1);
    std::vector<float> result((rows * columns) + (has_sums ? rows : 0), has_bias ? NAN : 1);
    cpu::multiply_packed({left.data(), right.data(), result.data(), rows, columns, depth,
                          transposed, has_bias ? bias.data() : nullptr, false, !has_bias,
                          has_sums ? &result[rows * columns] : nullptr},
                         workers, scratch, [&](std::int64_t first, std::int64_t count) {
                           for (float& value : std::span(result).subspan(first, count)) value *= 2;
                         });
    return result;
  }

  Values expected() const {
    Values result;
    for (std::int64_t i = 0; i < rows * columns; ++i) {
      result.push_back(2 * (block[(i / columns % period * period) + (i % columns % period)] + 1));
    }
    for (std::int64_t i = 0; i < rows && transposed == Transposed::left; ++i) {
      result.push_back(row_sums[i % period] + 1);
    }
    return result;
  }

  std::int64_t rows, depth, columns;
  Transposed transposed;
  std::vector<float> left, right;
  Values block = Values(period * period);
  Values row_sums = Values(period);
};

}  // namespace

TEST_CASE("a packed matmul is exact across its bands, layers and slabs") {
  const Transposed transposed = GENERATE(Transposed::neither, Transposed::left, Transposed::right);
  for (const Shape& shape :
       {Shape{1, 1, 1}, Shape{401, 5, 131}, Shape{50, 1501, 801}, Shape{8, 3, 3100}}) {
    CAPTURE(transposed, to_string(shape));
    const PeriodicMatmul matmul(shape, transposed, grid_values);
    CHECK_CLOSE(matmul.compute(3), matmul.expected());
  }
}

TEST_CASE("the number of threads changes no bit of a packed matmul") {
  const Transposed transposed = GENERATE(Transposed::neither, Transposed::left, Transposed::right);
  const PeriodicMatmul matmul({199, 801, 301}, transposed, dense_values);
  CHECK_CLOSE(matmul.compute(4), matmul.compute(1));
}

}  // namespace millrace::testing
