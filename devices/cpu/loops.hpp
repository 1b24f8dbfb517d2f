#pragma once

// Vector loops over f32 runs of any length and alignment. Each picks the processor's best
// instruction set at run time. An output may be one of the inputs.

#include <cstdint>
#include <string>

#include <millrace/devices/general_ops.hpp>

namespace millrace::cpu {

/// The instruction set that the loops use here, as "AVX2".
std::string instruction_set();
std::string highway_version();

namespace loops {

/// Elements [first, first + count) of a u8, i32 or real tensor, times `scale`, plus `shift`.
void widen(const TensorView& from, std::int64_t first, std::int64_t count, float* to,
           float scale = 1, float shift = -0.0F);
/// Rounds to nearest even into a bf16 or f16 tensor, from its element `first` on.
void narrow(const float* from, std::int64_t count, const TensorView& to, std::int64_t first);

void add(const float* left, const float* right, std::int64_t count, float* output);
void relu(const float* input, std::int64_t count, float* output);
void relu_gradient(const float* output, const float* gradient, std::int64_t count, float* result);
/// sums += values * weight.
void add_scaled(const float* values, float weight, std::int64_t count, float* sums);
/// These two take any function but GELU.
void unary(const ops::UnaryFunction& function, const float* input, std::int64_t count,
           float* output);
void unary_gradient(const ops::UnaryFunction& function, const float* saved, const float* gradient,
                    std::int64_t count, float* result);
/// The exact GELU of a real tensor, or with a `gradient`, that of its input. It is common enough
/// for a loop that converts as it goes.
void gelu(const TensorView& input, const TensorView& gradient, const TensorView& result);
void binary(ops::BinaryFunction function, const float* left, const float* right, std::int64_t count,
            float* output);
/// The largest or the least, or NaN if there is one.
float extreme(const float* values, std::int64_t count, bool is_maximum);
/// Keeps element j, times `scale`, if 32-bit draw `first + j` of `key` reaches `threshold`. `first`
/// is even.
void dropout(const float* input, std::int64_t count, float* output, std::uint64_t key,
             std::int64_t first, std::uint32_t threshold, float scale);
/// Adds each row of a [rows, width] matrix to `sums`.
void add_rows(const float* matrix, std::int64_t rows, std::int64_t width, float* sums);
/// The reverse: adds `row` to each.
void add_to_rows(const float* row, std::int64_t rows, std::int64_t width, float* matrix);

struct Softmax {
  std::int32_t best;  // the first largest logit
  float largest;
  float exponential_sum;  // of exp(logit - largest)
  float shifted_sum;      // of logit - largest
};

/// Also leaves exp(logit - largest) in `exponentials`.
Softmax softmax(const float* logits, std::int64_t count, float* exponentials);
/// Of one row.
void softmax_input_gradient(const float* output, const float* gradient, std::int64_t count,
                            float* result);
float total(const float* values, std::int64_t count);
/// Returns the sum of (output - target)^2, and leaves (output - target) * scale in `gradient`.
float squared_error(const float* outputs, const float* targets, std::int64_t count, float scale,
                    float* gradient);
double sum_squares(const float* values, std::int64_t count);

/// What the optimizers share. The gradient that they see is
/// gradients * gradient_scale + weights * weight_decay.
struct Step {
  float* weights;
  const float* gradients;
  std::int64_t count;
  float gradient_scale;
  float weight_decay;
  float rate;
};

/// A running average: value * keep + sample * take.
struct Average {
  float* values;
  float keep, take;
};

/// `velocity` may be null.
void sgd(const Step& step, float* velocity, float momentum, bool nesterov);
/// weight = weight * shrink - rate * mean / (sqrt(mean_square) * correction + epsilon).
void adam(const Step& step, const Average& mean, const Average& mean_square, float correction,
          float epsilon, float shrink);
void rmsprop(const Step& step, const Average& mean_square, float epsilon);

}  // namespace loops
}  // namespace millrace::cpu
