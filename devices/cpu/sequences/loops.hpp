#pragma once

// The vector loops of transformers, over f32 runs of any length and alignment.

#include <cstdint>

#include <millrace/devices/sequence_ops.hpp>

namespace millrace::cpu::loops {

/// `output` may be `input`.
void gelu(ops::Gelu form, const float* input, std::int64_t count, float* output);
/// gradient *= gelu'(input).
void gelu_gradient(ops::Gelu form, const float* input, std::int64_t count, float* gradient);

/// One row of `ops::Gate`, and of its gradient.
void gate(const float* input, std::int64_t width, float* output);
void gate_gradient(const float* input, const float* gradient, std::int64_t width, float* result,
                   float* output);

struct Angles {
  const float *cosines, *sines;
  std::int64_t count;
};

/// Turns each of so many neighbouring heads, which have two values for each angle.
void turn(const Angles& angles, const float* input, std::int64_t heads, float* output);

struct RowMoments {
  float mean, inverse_deviation;
};

/// Without a bias it is an RMS norm, whose mean is 0.
RowMoments layer_norm(const float* input, std::int64_t width, const float* scale, const float* bias,
                      float epsilon, float* output);

/// One row of a norm's gradient.
struct NormRow {
  const float* output_gradient;
  const float* input;
  const float* scale;
  const float* sum_gradient;  // may be null
  RowMoments moments;
  float* input_gradient;
  float* scale_sums;  // these two are added to
  float* bias_sums;   // null for an RMS norm
};

void layer_norm_gradient(const NormRow& row, std::int64_t width);

/// The `seen` scores of a query are followed by masked ones up to `reach`, which become 0. Their
/// rows have room for whole vectors of any instruction set, since a partial store is slow.
struct ScoreSpan {
  std::int64_t seen, reach;
};

struct ScoreSums {
  float largest;  // times the scale
  float sum;      // of the weights
};

/// Turns each score into the weight exp((score - the largest score) * scale).
ScoreSums weigh_scores(float* scores, ScoreSpan span, float scale);

/// One query's part of attention's gradient.
struct ScoreRow {
  float* scores;      // become the probabilities, after dropout
  float* gradient;    // of those; becomes that of the scores
  const float* mask;  // dropout's factors, or null
  float scale;
  float log_sum;
  float mean_gradient;  // of the probabilities, weighted by them
};

void score_gradient(const ScoreRow& row, ScoreSpan span);

float dot(const float* left, const float* right, std::int64_t count);

}  // namespace millrace::cpu::loops
