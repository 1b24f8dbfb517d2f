#pragma once

// The vector loops of the everyday ops, under the rules of ../loops.hpp.

#include <cstdint>

#include <millrace/devices/general_ops.hpp>

namespace millrace::cpu::loops {

void product(const float* left, const float* right, std::int64_t count, float* output);
void activate(ops::SmoothActivation function, const float* input, std::int64_t count,
              float* output);
void activate_gradient(ops::SmoothActivation function, const float* output, const float* gradient,
                       std::int64_t count, float* result);
/// Of one row.
void softmax_input_gradient(const float* output, const float* gradient, std::int64_t count,
                            float* result);
float total(const float* values, std::int64_t count);

}  // namespace millrace::cpu::loops
