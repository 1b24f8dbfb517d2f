#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include <millrace/devices/backend/strided_rows.hpp>
#include <millrace/devices/cpu/kernels.hpp>
#include <millrace/devices/cpu/loops.hpp>

namespace millrace::cpu {
namespace {

void copy_scaled(const float* from, std::int64_t count, float scale, float* to) {
  loops::widen({const_cast<float*>(from)}, 0, count, to, scale);
}

template <std::size_t Size>
void copy_block(Workers& workers, const ops::StridedCopy& op) {
  const backend::StridedRows block(op);
  const auto [from_step, to_step] = block.steps();
  workers.for_each(block.rows(), block.width(), [&](std::int64_t row) {
    const auto [from_offset, to_offset] = block.offsets(row, 0);
    const std::byte* from = op.input.as<std::byte>() + ((op.from.offset + from_offset) * Size);
    std::byte* to = op.output.as<std::byte>() + ((op.to.offset + to_offset) * Size);
    if (from_step == 1 && to_step == 1) {
      std::memcpy(to, from, block.width() * Size);
      return;
    }
    for (std::int64_t i = 0; i < block.width(); ++i) {
      std::memcpy(to + (i * to_step * Size), from + (i * from_step * Size), Size);
    }
  });
}

/// [length, inner] to [inner].
void reduce_rows(ops::Reduction reduction, const float* rows, std::int64_t length,
                 std::int64_t inner, float* results) {
  const bool is_maximum = reduction == ops::Reduction::maximum;
  if (reduction == ops::Reduction::sum && inner == 1) {
    *results = loops::total(rows, length);
  } else if (reduction == ops::Reduction::sum) {
    std::fill_n(results, inner, 0.0F);
    loops::add_rows(rows, length, inner, results);
  } else if (inner == 1) {
    *results = loops::extreme(rows, length, is_maximum);
  } else {
    const auto function = is_maximum ? ops::BinaryFunction::maximum : ops::BinaryFunction::minimum;
    std::copy_n(rows, inner, results);
    for (std::int64_t row = 1; row < length; ++row) {
      loops::binary(function, results, rows + (row * inner), inner, results);
    }
  }
}

/// Calls `body(picked, place)` for each index in turn. `place` is in a tensor of `whole`, or -1.
template <class Body>
void for_each_index(Workers& workers, const TensorView& indices, const Shape& whole,
                    const Body& body) {
  const std::int64_t length = whole[1];
  const std::int64_t inner = whole[2];
  const std::int64_t each = indices.shape[1] * inner;
  workers.for_each(whole[0], each, [&](std::int64_t item) {
    for (std::int64_t start = item * each; start < (item + 1) * each; start += inner) {
      for (std::int64_t i = 0; i < inner; ++i) {
        const std::int32_t index = indices.as<std::int32_t>()[start + i];
        body(start + i,
             index < 0 || index >= length ? -1 : (((item * length) + index) * inner) + i);
      }
    }
  });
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

void Kernels::run(const ops::StridedCopy& op) {
  switch (size_of(op.input.type)) {
    case 1:
      return copy_block<1>(workers_, op);
    case 2:
      return copy_block<2>(workers_, op);
    case 4:
      return copy_block<4>(workers_, op);
    default:
      return copy_block<8>(workers_, op);
  }
}

void Kernels::run(const ops::Reduce& op) {
  const float* input = widened(op.input, Slot::left);
  float* output = place(op.output, Slot::result);
  const std::int64_t length = op.input.shape[1];
  const std::int64_t inner = op.input.shape[2];
  workers_.for_each(op.input.shape[0], length * inner, [&](std::int64_t item) {
    float* results = output + (item * inner);
    reduce_rows(op.reduction, input + (item * length * inner), length, inner, results);
    if (op.scale != 1) copy_scaled(results, inner, op.scale, results);
  });
  settle(output, op.output);
}

void Kernels::run(const ops::BatchedMatmul& op) {
  const Matmul first = first_matmul(op, widened(op.left, Slot::left),
                                    widened(op.right, Slot::right), place(op.output, Slot::result));
  const auto nth = [&](std::int64_t batch) {
    Matmul matmul = first;
    matmul.left += batch * first.rows * first.depth;
    matmul.right += batch * first.depth * first.columns;
    matmul.result += batch * first.rows * first.columns;
    return matmul;
  };
  const std::int64_t batches = op.output.shape[0];
  if (is_small_matmul(first)) {
    // A vector does some 16 multiply-adds in the time that another op takes for an element.
    const std::int64_t work = (first.rows * first.columns * first.depth / 16) + 1;
    workers_.for_each(batches, work, [&](std::int64_t batch) {
      const FlushDenormals flush;
      multiply_small(nth(batch));
    });
  } else {
    for (std::int64_t batch = 0; batch < batches; ++batch) multiply(nth(batch));
  }
  settle(first.result, op.output);
}

void Kernels::run(const ops::TakeAlongAxis& op) {
  const float* input = widened(op.input, Slot::left);
  float* output = place(op.output, Slot::result);
  for_each_index(workers_, op.indices, op.input.shape, [&](std::int64_t picked, std::int64_t at) {
    output[picked] = at < 0 ? std::numeric_limits<float>::quiet_NaN() : input[at];
  });
  settle(output, op.output);
}

void Kernels::run(const ops::ScatterAdd& op) {
  const float* input = widened(op.input, Slot::left);
  for_each_index(workers_, op.indices, op.sums.shape, [&](std::int64_t picked, std::int64_t at) {
    if (at >= 0) op.sums.as<float>()[at] += input[picked];
  });
}

}  // namespace millrace::cpu
