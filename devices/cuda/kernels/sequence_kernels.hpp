#pragma once

// Our own kernels for transformers, under the rules of kernels.hpp. A `workspace` is device memory
// of `workspace_bytes(op)`, aligned to 256 bytes, apart from the context's scratch memory.

#include <millrace/devices/cuda/kernels/kernels.hpp>
#include <millrace/devices/sequence_ops.hpp>

namespace millrace::cuda {

void run(const LaunchContext& context, const ops::Embedding& op);
void run(const LaunchContext& context, const ops::LayerNorm& op);
void run(const LaunchContext& context, const ops::Gate& op);
void run(const LaunchContext& context, const ops::GateGradient& op);
void run(const LaunchContext& context, const ops::Rotary& op);
void run(const LaunchContext& context, const ops::CachedAttention& op);

std::size_t workspace_bytes(const ops::LayerNormGradient& op);
void run(const LaunchContext& context, const ops::LayerNormGradient& op, std::byte* workspace);

/// Row r of `table` gets the sum of the rows of `matrix` whose id is r.
struct SumRowsById {
  TensorView ids;     // i32 [rows]
  TensorView matrix;  // real [rows, width]
  TensorView table;   // f32 [tokens, width]
  bool accumulate = false;
};
std::size_t workspace_bytes(const SumRowsById& op);
void run(const LaunchContext& context, const SumRowsById& op, std::byte* workspace);

/// Writes the seed and the offset of cuDNN's dropout mask.
struct SeedDropout {
  ops::FusedDropout dropout;
  std::int64_t* seed = nullptr;
  std::int64_t* offset = nullptr;
};
void run(const LaunchContext& context, const SeedDropout& op);

/// Turns the scores of some of an attention's heads into their probabilities, with dropout.
/// Matrix i belongs to head `first + i * step`, counting through all samples.
struct AttentionSoftmax {
  ops::Attention attention;
  std::int64_t first = 0;
  std::int64_t step = 1;
  TensorView scores;         // f32 [matrices, length, length rounded up to 8], not yet scaled
  TensorView probabilities;  // real, of the same shape
};
void run(const LaunchContext& context, const AttentionSoftmax& op);

/// It reads the attention's log sums, and writes the probabilities again.
struct AttentionSoftmaxGradient {
  AttentionSoftmax forward;
  TensorView probability_gradient;  // like the scores
  TensorView score_gradient;        // like the probabilities
};
void run(const LaunchContext& context, const AttentionSoftmaxGradient& op);

}  // namespace millrace::cuda
