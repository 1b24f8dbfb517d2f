#include <algorithm>

#include <millrace/devices/cpu/kernels.hpp>
#include <millrace/devices/cpu/loops.hpp>
#include <millrace/devices/cpu/sequences/loops.hpp>

namespace millrace::cpu {
namespace {

ops::Dropout dropout_of_rows(const ops::FusedDropout& dropout, const TensorView& input,
                             const TensorView& output) {
  const Shape by_sample{dropout.keys.elements(), input.elements() / dropout.keys.elements()};
  return {input.reshaped(by_sample), output.reshaped(by_sample), dropout.keys, dropout.site,
          dropout.probability};
}

}  // namespace

void Kernels::run(const ops::LayerNorm& op) {
  const bool drops = op.dropout.probability > 0;
  if (drops) run(dropout_of_rows(op.dropout, op.residual, op.sum));
  const TensorView& residual = drops ? op.sum : op.residual;
  // A 16-bit sum is rounded before it is normalised, so it takes a pass of its own.
  const bool adds_by_row = op.sum && op.sum.type == DType::f32;
  if (op.sum && !adds_by_row) run(ops::Add{op.input, residual, op.sum});
  const std::int64_t width = op.input.shape[1];
  const float* input = widened(op.sum ? op.sum : op.input, Slot::left);
  float* output = place(op.output, Slot::result);
  workers_.for_each(op.input.shape[0], width, [&](std::int64_t row) {
    const std::int64_t at = row * width;
    if (adds_by_row) {
      loops::add(op.input.as<float>() + at, residual.as<float>() + at, width,
                 op.sum.as<float>() + at);
    }
    const loops::RowMoments moments = loops::layer_norm(
        input + at, width, op.scale.as<float>(), op.bias.as<float>(), op.epsilon, output + at);
    if (op.mean) op.mean.as<float>()[row] = moments.mean;
    if (op.inverse_deviation) op.inverse_deviation.as<float>()[row] = moments.inverse_deviation;
  });
  settle(output, op.output);
}

void Kernels::run(const ops::LayerNormGradient& op) {
  // Each band of rows has sums of its own for the parameters, and those are added in order.
  constexpr std::int64_t band_rows = 64;
  const std::int64_t rows = op.input.shape[0];
  const std::int64_t width = op.input.shape[1];
  const std::int64_t bands = (rows + band_rows - 1) / band_rows;
  const float* gradient = widened(op.output_gradient, Slot::left);
  const float* input = widened(op.input, Slot::right);
  const float* passed = widened(op.sum_gradient, Slot::second_result);
  float* result = place(op.input_gradient, Slot::result);
  float* scale_sums = scratch_.take(Slot::work, 2 * bands * width);
  float* bias_sums = scale_sums + (bands * width);
  workers_.run(bands, [&](std::int64_t band) {
    const FlushDenormals flush;
    float* scale_sum = scale_sums + (band * width);
    float* bias_sum = bias_sums + (band * width);
    std::fill_n(scale_sum, width, 0.0F);
    std::fill_n(bias_sum, width, 0.0F);
    for (std::int64_t row = band * band_rows; row < std::min(rows, (band + 1) * band_rows); ++row) {
      const std::int64_t at = row * width;
      loops::layer_norm_gradient({.output_gradient = gradient + at,
                                  .input = input + at,
                                  .scale = op.scale.as<float>(),
                                  .sum_gradient = passed != nullptr ? passed + at : nullptr,
                                  .moments = {op.mean ? op.mean.as<float>()[row] : 0,
                                              op.inverse_deviation.as<float>()[row]},
                                  .input_gradient = result + at,
                                  .scale_sums = scale_sum,
                                  .bias_sums = op.kind == ops::Norm::rms ? nullptr : bias_sum},
                                 width);
    }
  });
  sum_rows(scale_sums, bands, op.scale_gradient, op.accumulate);
  sum_rows(bias_sums, bands, op.bias_gradient, op.accumulate);
  settle(result, op.input_gradient);

  if (op.residual_gradient) {
    run(dropout_of_rows(op.dropout, op.input_gradient, op.residual_gradient));
  }
  if (!op.residual_bias_gradient) return;
  sum_rows(widened(op.residual_gradient ? op.residual_gradient : op.input_gradient, Slot::left),
           rows, op.residual_bias_gradient, op.accumulate_residual_bias);
}

}  // namespace millrace::cpu
