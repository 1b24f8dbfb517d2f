#pragma once

#include <cstdint>

#include <millrace/models/tape.hpp>

namespace millrace::detail {

/// How a pass's outputs lie in one f32 tensor: all samples' first output, then the next.
struct OutputLayout {
  OutputLayout() = default;
  /// Throws an `Error` that names an output which does not divide among the samples.
  OutputLayout(const NamedValues& outputs, std::int64_t samples);

  std::int64_t per_sample() const;
  /// Each output as [samples, ...], from the start of `memory` on.
  NamedTensors in(const TensorView& memory, std::int64_t samples) const;

  /// One sample's first output, which is scored as a matrix.
  const Shape& first() const { return shapes.shape; }
  std::int64_t columns() const { return first().rank() > 0 ? first()[-1] : 1; }
  std::int64_t rows_per_sample() const { return first().elements() / columns(); }

  /// Of one sample, with no data.
  NamedTensors shapes;
};

}  // namespace millrace::detail
