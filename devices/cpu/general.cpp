#include <algorithm>
#include <cstring>

#include <millrace/devices/cpu/kernels.hpp>
#include <millrace/devices/cpu/loops.hpp>

namespace millrace::cpu {
namespace {

void copy_scaled(const float* from, std::int64_t count, float scale, float* to) {
  loops::widen({const_cast<float*>(from)}, 0, count, to, scale);
}

}  // namespace

void Kernels::run(const ops::Softmax& op) {
  const float* input = widened(op.input, Slot::left);
  float* output = place(op.output, Slot::result);
  const std::int64_t width = op.input.shape[1];
  workers_.for_each(op.input.shape[0], width, [&](std::int64_t row) {
    float* values = output + (row * width);
    const float sum = loops::softmax(input + (row * width), width, values).exponential_sum;
    copy_scaled(values, width, 1 / sum, values);
  });
  settle(output, op.output);
}

void Kernels::run(const ops::SoftmaxGradient& op) {
  const float* output = widened(op.output, Slot::left);
  const float* gradient = widened(op.output_gradient, Slot::right);
  float* result = place(op.input_gradient, Slot::result);
  const std::int64_t width = op.output.shape[1];
  workers_.for_each(op.output.shape[0], width, [&](std::int64_t row) {
    const std::int64_t start = row * width;
    loops::softmax_input_gradient(output + start, gradient + start, width, result + start);
  });
  settle(result, op.input_gradient);
}

void Kernels::run(const ops::CopyColumns& op) {
  const std::size_t size = size_of(op.input.type);
  const std::int64_t from_width = op.input.shape[1];
  const std::int64_t to_width = op.output.shape[1];
  workers_.for_each(op.input.shape[0], op.count, [&](std::int64_t row) {
    std::memcpy(op.output.as<std::byte>() + (((row * to_width) + op.first_output) * size),
                op.input.as<std::byte>() + (((row * from_width) + op.first_input) * size),
                op.count * size);
  });
}

void Kernels::run(const ops::SumAxis& op) {
  const float* input = widened(op.input, Slot::left);
  float* output = place(op.output, Slot::result);
  const std::int64_t length = op.input.shape[1];
  const std::int64_t inner = op.input.shape[2];
  workers_.for_each(op.input.shape[0], length * inner, [&](std::int64_t item) {
    const float* rows = input + (item * length * inner);
    float* sums = output + (item * inner);
    if (inner == 1) {
      *sums = loops::total(rows, length) * op.scale;
      return;
    }
    std::fill_n(sums, inner, 0.0F);
    loops::add_rows(rows, length, inner, sums);
    copy_scaled(sums, inner, op.scale, sums);
  });
  settle(output, op.output);
}

void Kernels::run(const ops::RepeatAxis& op) {
  const float* input = widened(op.input, Slot::left);
  float* output = place(op.output, Slot::result);
  const std::int64_t length = op.output.shape[1];
  const std::int64_t inner = op.output.shape[2];
  workers_.for_each(op.output.shape[0], length * inner, [&](std::int64_t item) {
    float* rows = output + (item * length * inner);
    copy_scaled(input + (item * inner), inner, op.scale, rows);
    // Each copy doubles what is there, so short rows cost few calls.
    for (std::int64_t done = inner; done < length * inner; done *= 2) {
      std::copy_n(rows, std::min(done, (length * inner) - done), rows + done);
    }
  });
  settle(output, op.output);
}

}  // namespace millrace::cpu
