#pragma once

// How much work each op is. A simulated device takes its times from this, and a CPU replica learns
// whether the op is worth waking its thread for.

#include <millrace/devices/any_op.hpp>

namespace millrace::backend {

struct Cost {
  double bytes = 0;         // read and written
  double flops = 0;         // of matmuls only
  DType type = DType::f32;  // of their factors
  bool is_convolution = false;

  static Cost of(const ops::OneOf<ops::Custom, ops::PlanUpdate> auto& /*op*/) { return {}; }
  static Cost of(const ops::Zero& op) { return {bytes_of(op.output)}; }
  static Cost of(
      const ops::OneOf<ops::Convert, ops::Relu, ops::Dropout, ops::Unary, ops::Softmax, ops::Reduce,
                       ops::NormalizeImages, ops::AveragePool, ops::Upsample> auto& op) {
    return {bytes_of(op.input, op.output)};
  }
  static Cost of(const ops::OneOf<ops::Add, ops::Binary> auto& op) {
    return {bytes_of(op.left, op.right, op.output)};
  }
  static Cost of(const ops::OneOf<ops::ReluGradient, ops::SoftmaxGradient> auto& op) {
    return {bytes_of(op.output, op.output_gradient, op.input_gradient)};
  }
  static Cost of(const ops::UnaryGradient& op) { return {3 * bytes_of(op.saved)}; }
  static Cost of(const ops::StridedCopy& op) {
    return {2 * static_cast<double>(op.extents.elements() * size_of(op.input.type))};
  }
  static Cost of(const ops::BatchedMatmul& op) {
    return {bytes_of(op.left, op.right, op.output),
            2 * static_cast<double>(op.output.elements() * op.depth()), op.output.type};
  }
  static Cost of(const ops::TakeAlongAxis& op) {
    return {bytes_of(op.indices, op.output, op.output)};
  }
  static Cost of(const ops::ScatterAdd& op) { return {bytes_of(op.input, op.indices, op.sums)}; }
  static Cost of(const ops::Gather& op) { return {2 * bytes_of(op.inputs)}; }
  static Cost of(const ops::OneOf<ops::Linear, ops::LinearGelu, ops::Convolution> auto& op) {
    return matmul(op.input, op.output, op.weight);
  }
  static Cost of(const ops::OneOf<ops::LinearInputGradient, ops::LinearInputGeluGradient,
                                  ops::ConvolutionInputGradient> auto& op) {
    return matmul(op.input_gradient, op.output_gradient, op.weight);
  }
  static Cost of(
      const ops::OneOf<ops::LinearParameterGradient, ops::ConvolutionParameterGradient> auto& op) {
    return matmul(op.input, op.output_gradient, op.weight_gradient);
  }
  static Cost of(const ops::CrossEntropy& op) { return {bytes_of(op.logits, op.gradient.output)}; }
  static Cost of(const ops::MeanSquaredError& op) {
    return {bytes_of(op.outputs, op.targets, op.gradient.output)};
  }
  static Cost of(const ops::AccumulateMetrics& op) { return {bytes_of(op.losses)}; }
  static Cost of(const ops::CountTopHits& op) { return {bytes_of(op.logits)}; }
  static Cost of(const ops::SumSquares& op) { return {bytes_of(op.values)}; }
  static Cost of(const ops::SgdUpdate& op) {
    return {bytes_of(op.target) + (2 * bytes_of(op.velocity))};
  }
  static Cost of(const ops::AdamUpdate& op) {
    return {bytes_of(op.target) + (2 * bytes_of(op.mean, op.mean_square))};
  }
  static Cost of(const ops::RmspropUpdate& op) {
    return {bytes_of(op.target) + (2 * bytes_of(op.mean_square))};
  }
  static Cost of(const ops::MuonUpdate& op) {
    Cost cost{bytes_of(op.target) + (2 * bytes_of(op.velocity)), 0, op.target.rounded.type};
    for (const ops::MatrixPlace& matrix : op.target.matrices) {
      const std::int64_t side = matrix.short_side();
      cost.flops += 2.0 * op.iterations * static_cast<double>(side) *
                    static_cast<double>((2 * matrix.elements()) + (side * side));
    }
    return cost;
  }
  static Cost of(const ops::MaxPool& op) { return {bytes_of(op.input, op.output, op.winners)}; }
  static Cost of(const ops::MaxPoolGradient& op) {
    return {bytes_of(op.output_gradient, op.winners, op.input_gradient)};
  }
  static Cost of(const ops::OneOf<ops::AveragePoolGradient, ops::UpsampleGradient> auto& op) {
    return {bytes_of(op.output_gradient, op.input_gradient)};
  }
  static Cost of(const ops::FixedBatchNorm& op) { return {bytes_of(op.norm)}; }
  static Cost of(const ops::ChannelMoments& op) { return {bytes_of(op.input)}; }
  // Without shared sums, these two read their inputs a second time.
  static Cost of(const ops::BatchNorm& op) {
    return {bytes_of(op.norm) + (op.shared_moments ? 0 : bytes_of(op.norm.input))};
  }
  static Cost of(const ops::BatchNormGradient& op) {
    return {((op.shared_sums ? 1 : 2) * bytes_of(op.gradient.output_gradient, op.gradient.input)) +
            bytes_of(op.input_gradient, op.residual_gradient)};
  }
  static Cost of(const ops::BatchNormGradientSums& op) {
    return {bytes_of(op.gradient.output_gradient, op.gradient.input)};
  }
  static Cost of(const ops::BlendStatistics& op) { return {bytes_of(op.running, op.seen.sum)}; }
  static Cost of(const ops::Embedding& op) { return {2 * bytes_of(op.output)}; }
  static Cost of(const ops::EmbeddingGradient& op) {
    return {bytes_of(op.output_gradient, op.table_gradient)};
  }
  static Cost of(const ops::LayerNorm& op) {
    return {bytes_of(op.input, op.residual, op.sum, op.output)};
  }
  static Cost of(const ops::LayerNormGradient& op) {
    return {bytes_of(op.output_gradient, op.input, op.sum_gradient, op.input_gradient,
                     op.residual_gradient)};
  }
  static Cost of(const ops::OneOf<ops::Gate, ops::Rotary> auto& op) {
    return {bytes_of(op.input, op.output)};
  }
  static Cost of(const ops::GateGradient& op) { return {2 * of(op.forward).bytes}; }
  static Cost of(const ops::Attention& op) { return attention(op, 2); }
  static Cost of(const ops::AttentionGradient& op) { return attention(op.forward, 5); }
  static Cost of(const ops::CachedAttention& op) { return {bytes_of(op.cache)}; }

 private:
  static double bytes_of(const auto&... tensors) {
    return ((tensors ? static_cast<double>(tensors.bytes()) : 0) + ...);
  }

  static double bytes_of(const ops::Normalization& norm) {
    return bytes_of(norm.input, norm.residual, norm.output);
  }

  static double bytes_of(const ops::UpdateTarget& target) {
    return bytes_of(target.weights, target.weights, target.gradients, target.rounded);
  }

  /// Each element of the output meets one row of the weight, which is none if it is frozen.
  static Cost matmul(const TensorView& input, const TensorView& output, const TensorView& weight) {
    const std::int64_t row = weight ? weight.elements() / weight.shape[0] : 0;
    return {bytes_of(input, output, weight), 2 * static_cast<double>(output.elements() * row),
            output.type, output.shape.rank() == 4};
  }

  /// A causal mask halves each matmul.
  static Cost attention(const ops::Attention& op, int matmuls) {
    return {bytes_of(op.projections, op.output) * matmuls / 2,
            static_cast<double>((op.causal ? 1 : 2) * matmuls * op.output.elements() *
                                op.output.shape[1]),
            op.output.type};
  }
};

}  // namespace millrace::backend
