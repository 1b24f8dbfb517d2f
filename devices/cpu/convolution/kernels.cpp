#include <algorithm>

#include <millrace/devices/cpu/convolution/fft.hpp>
#include <millrace/devices/cpu/kernels.hpp>
#include <millrace/devices/cpu/loops.hpp>

namespace millrace::cpu {

void Kernels::run(const ops::Convolution& op) {
  if (const auto job = fft_job(op)) return convolve_by_fft(*job, workers_, scratch_);
  const float* weight = widened(op.weight, Slot::right);
  const float* bias = widened(op.bias, Slot::bias);
  const std::int64_t step = samples_at_once(op.output, op.weight);
  for (std::int64_t first = 0; first < op.input.shape[0]; first += step) {
    const std::int64_t count = std::min(step, op.input.shape[0] - first);
    const TensorView input = op.input.rows(first, count);
    const TensorView output = op.output.rows(first, count);
    float* result = place(output, Slot::result);
    convolve({.sizes = {input.shape, output.shape, op.window},
              .direction = Direction::forward,
              .input = widened(input, Slot::left),
              .weight = weight,
              .result = result});
    if (const std::int64_t width = output.shape[3]; bias != nullptr) {
      workers_.split(output.elements() / width, width, [&](std::int64_t pixel, std::int64_t rows) {
        loops::add_to_rows(bias, rows, width, result + (pixel * width));
      });
    }
    settle(result, output);
  }
}

void Kernels::run(const ops::ConvolutionInputGradient& op) {
  if (const auto job = fft_job(op)) return convolve_by_fft(*job, workers_, scratch_);
  float* input_gradient = op.accumulate ? scratch_.take(Slot::result, op.input_gradient.elements())
                                        : place(op.input_gradient, Slot::result);
  convolve({.sizes = {op.input_gradient.shape, op.output_gradient.shape, op.window},
            .direction = Direction::to_input,
            .weight = widened(op.weight, Slot::right),
            .output = widened(op.output_gradient, Slot::left),
            .result = input_gradient});
  if (!op.accumulate) return settle(input_gradient, op.input_gradient);
  run(ops::Add{op.input_gradient, {input_gradient, op.input_gradient.shape}, op.input_gradient});
}

void Kernels::run(const ops::ConvolutionParameterGradient& op) {
  if (op.bias_gradient) sum_pixels(op.output_gradient, op.bias_gradient, op.accumulate);
  if (!op.weight_gradient) return;
  if (const auto job = fft_job(op)) return convolve_by_fft(*job, workers_, scratch_);
  convolve({.sizes = {op.input.shape, op.output_gradient.shape, op.window},
            .direction = Direction::to_weight,
            .input = widened(op.input, Slot::result),
            .output = widened(op.output_gradient, Slot::left),
            .result = op.weight_gradient.as<float>(),
            .accumulate = op.accumulate});
}

}  // namespace millrace::cpu
