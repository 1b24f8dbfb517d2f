#pragma once

#include <millrace/devices/cuda/kernels/packs.cuh>
#include <millrace/devices/random.hpp>
#include <millrace/devices/sequence_ops.hpp>

namespace millrace::cuda {

/// The mask of `ops::Dropout`, for a matrix in which each sample has `sample_rows`.
struct RowDropout {
  struct Row {
    /// Each result is rounded to T, as a `Dropout` of its own would store it.
    template <class T, int N>
    __device__ void apply(std::int64_t column, Floats<N>& values) const {
      std::uint64_t draw = 0;
      for (int k = 0; k < N; ++k) {
        const auto within = static_cast<std::uint64_t>(first + column + k);
        if (k == 0 || within % 2 == 0) draw = random.at(within / 2);
        const auto bits = static_cast<std::uint32_t>(within % 2 == 0 ? draw : draw >> 32U);
        values[k] = bits >= threshold ? widen(narrow<T>(values[k] * scale)) : 0.0F;
      }
    }

    Random random;
    std::int64_t first;  // within its sample
    std::uint32_t threshold;
    float scale;
  };

  static RowDropout of(const ops::FusedDropout& dropout, std::int64_t rows) {
    if (dropout.probability == 0) return {};
    return {dropout.keys.as<const std::uint64_t>(), rows / dropout.keys.elements(), dropout.site,
            ops::dropout_threshold(dropout.probability), 1 / (1 - dropout.probability)};
  }

  __device__ Row of_row(std::int64_t row, std::int64_t width) const {
    if (keys == nullptr) return {Random(0)};
    const std::int64_t sample = row / sample_rows;
    return {Random(keys[sample]).fork(site), (row - (sample * sample_rows)) * width, threshold,
            scale};
  }

  const std::uint64_t* keys;  // null for no dropout
  std::int64_t sample_rows;
  std::uint32_t site;
  std::uint32_t threshold;
  float scale;
};

}  // namespace millrace::cuda
