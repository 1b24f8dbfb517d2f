#pragma once

// The vector loops of batch norm, pooling and image input, under the rules of loops.hpp.

#include <array>
#include <cstdint>

#include <millrace/devices/cpu/sliding.hpp>

namespace millrace::cpu::loops {

/// bytes * scale + shift, where element i takes entry i % 12. That suits 1 to 4 channels.
using Cycle = std::array<float, 12>;
void scale_bytes(const std::uint8_t* bytes, std::int64_t count, const Cycle& scale,
                 const Cycle& shift, float* output);

/// Row `y` of a sample's output. `winners` may be null, and gets the index of each winning tap.
void max_pool(const Sliding& sizes, std::int64_t sample, std::int64_t y, const float* input,
              float* output, std::uint8_t* winners);
void average_pool(const Sliding& sizes, std::int64_t sample, std::int64_t y, const float* input,
                  float* output);
/// Row `y` of a sample's input gradient: of the average if `winners` is null.
void unpool(const Sliding& sizes, std::int64_t sample, std::int64_t y, const float* output_gradient,
            const std::uint8_t* winners, float* input_gradient);

/// Pixels [first, first + count) of a batch norm's tensors. Those that are passed as `void*` are of
/// this real type, and start at pixel 0.
struct Pixels {
  std::int64_t first, count, channels;
  DType type;
  const void* input;
  const float* centre;           // [channels]: what is taken from the input
  std::uint8_t* mask = nullptr;  // a bit for each value; or null
};

/// Each channel's sum of g, then of g * d. Here and below, d is input - centre, and g is the
/// gradient where the ReLU let the value pass. If `gradient` is null, g is d.
void sum_products(const Pixels& pixels, const void* gradient, float* sums);
/// d * factor + bias + residual. `residual` may be null.
void normalize(const Pixels& pixels, const float* factor, const float* bias, const void* residual,
               bool relu, void* output);
/// (g - mean_gradient - d * slope) * factor, for `terms` that hold these three runs of channels in
/// that order. `passed` may be null, and gets g.
void normalize_gradient(const Pixels& pixels, const void* gradient, const float* terms,
                        void* input_gradient, void* passed);

}  // namespace millrace::cpu::loops
