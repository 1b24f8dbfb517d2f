#include <millrace/devices/cuda/sequences.hpp>

namespace millrace::cuda {

SequenceLayers::SequenceLayers(Gpu& gpu, const LaunchContext& context, CublasLt& cublas)
    : gpu_(gpu),
      context_(context),
      cublas_(cublas),
      flash_(gpu, context),
      workspace_(gpu, context.stream) {}

void SequenceLayers::enqueue(const ops::EmbeddingGradient& op) {
  const Shape& shape = op.output_gradient.shape;
  if (op.table_gradient) {
    const SumRowsById sum{op.ids, op.output_gradient.reshaped({op.ids.elements(), shape[2]}),
                          op.table_gradient, op.accumulate_table};
    run(context_, sum, workspace(workspace_bytes(sum)));
  }
  if (!op.position_gradient) return;

  const std::int64_t used = shape[1] * shape[2];
  run(context_, SumRows{op.output_gradient.reshaped({shape[0], used}),
                        op.position_gradient.slice(0, {used}), op.accumulate_positions});
  const std::int64_t unused = op.position_gradient.elements() - used;
  if (op.accumulate_positions || unused == 0) return;
  const TensorView rest = op.position_gradient.slice(used, {unused});
  check(cudaMemsetAsync(rest.data, 0, rest.bytes(), context_.stream), "embedding_gradient");
}

void SequenceLayers::enqueue(const ops::LayerNormGradient& op) {
  run(context_, op, workspace(workspace_bytes(op)));
}

void SequenceLayers::enqueue(const ops::LinearGelu& op) {
  cublas_.enqueue({.left = op.input,
                   .right = op.weight,
                   .output = op.output,
                   .right_transposed = true,
                   .bias = op.bias,
                   .gelu = Matmul::Gelu::forward,
                   .before_gelu = op.before_gelu,
                   .gelu_form = op.form});
}

void SequenceLayers::enqueue(const ops::LinearInputGeluGradient& op) {
  cublas_.enqueue({.left = op.output_gradient,
                   .right = op.weight,
                   .output = op.input_gradient,
                   .gelu = Matmul::Gelu::gradient,
                   .before_gelu = op.before_gelu,
                   .gelu_form = op.form});
}

void SequenceLayers::enqueue(const ops::Attention& op) {
  if (flash_.try_enqueue(op)) return;
  const PlainAttention attention = plain(op);
  attention.forward(workspace(attention.workspace_bytes()));
}

void SequenceLayers::enqueue(const ops::AttentionGradient& op) {
  if (flash_.try_enqueue(op)) return;
  const PlainAttention attention = plain(op.forward);
  attention.backward(op.output_gradient, op.projection_gradient,
                     workspace(attention.workspace_bytes()));
}

PlainAttention SequenceLayers::plain(const ops::Attention& op) const {
  return {context_, cublas_, op, gpu_.memory_bytes / 256};
}

std::byte* SequenceLayers::workspace(std::size_t bytes) {
  workspace_.reserve(bytes);
  return workspace_.data();
}

}  // namespace millrace::cuda
