#include <algorithm>
#include <array>
#include <cstring>

#include <millrace/devices/backend/strided_rows.hpp>
#include <millrace/devices/cpu/kernels.hpp>
#include <millrace/devices/cpu/loops.hpp>
#include <millrace/devices/random.hpp>

namespace millrace::cpu {
namespace {

// The loops know only f32, so 16-bit tensors pass through blocks on the stack.
constexpr std::int64_t block_elements = 1024;
using Block = std::array<float, block_elements>;

/// A span of elements, at the same place in each tensor of an op.
class Span {
 public:
  Span(std::int64_t first, std::int64_t count) : first_(first), count_(count) {}

  std::int64_t first() const { return first_; }
  std::int64_t count() const { return count_; }

  /// The values of at most two tensors.
  const float* read(const TensorView& tensor) { return read(tensor, first_, 1); }

  /// The same from another place. With a `step` of 0 it repeats one value, for a block at most.
  const float* read(const TensorView& tensor, std::int64_t first, std::int64_t step) {
    if (tensor.type == DType::f32 && step != 0) return tensor.as<float>() + first;
    float* block = blocks_.at(reads_++).data();
    loops::widen(tensor, first, step == 0 ? 1 : count_, block);
    if (step == 0) std::fill_n(block + 1, count_ - 1, *block);
    return block;
  }

 private:
  std::int64_t first_, count_;
  std::array<Block, 2> blocks_;
  std::size_t reads_ = 0;
};

/// Fills `count` elements of `output`, from `first` on, by calls of `body(span, results)`.
template <class Body>
void fill(const TensorView& output, std::int64_t first, std::int64_t count, const Body& body) {
  if (output.type == DType::f32) {
    Span all(first, count);
    body(all, output.as<float>() + first);
    return;
  }
  Block results;
  for (std::int64_t done = 0; done < count; done += block_elements) {
    Span part(first + done, std::min(block_elements, count - done));
    body(part, results.data());
    loops::narrow(results.data(), part.count(), output, part.first());
  }
}

template <class Body>
void fill(Workers& workers, const TensorView& output, const Body& body) {
  workers.split(output.elements(), 1,
                [&](std::int64_t first, std::int64_t count) { fill(output, first, count, body); });
}

void run_gelu(Workers& workers, const TensorView& input, const TensorView& gradient,
              const TensorView& result) {
  workers.split(input.elements(), 1, [&](std::int64_t first, std::int64_t count) {
    loops::gelu(input.slice(first, {count}), gradient ? gradient.slice(first, {count}) : gradient,
                result.slice(first, {count}));
  });
}

}  // namespace

void Kernels::run(const ops::Zero& op) {
  const std::size_t size = size_of(op.output.type);
  workers_.split(op.output.elements(), 1, [&](std::int64_t first, std::int64_t count) {
    std::memset(op.output.as<std::byte>() + (first * size), 0, count * size);
  });
}

void Kernels::run(const ops::Convert& op) {
  fill(workers_, op.output, [&](const Span& part, float* results) {
    loops::widen(op.input, part.first(), part.count(), results, op.scale, op.shift);
  });
}

void Kernels::run(const ops::Add& op) {
  fill(workers_, op.output, [&](Span& part, float* results) {
    loops::add(part.read(op.left), part.read(op.right), part.count(), results);
  });
}

void Kernels::run(const ops::Relu& op) {
  fill(workers_, op.output, [&](Span& part, float* results) {
    loops::relu(part.read(op.input), part.count(), results);
  });
}

void Kernels::run(const ops::ReluGradient& op) {
  fill(workers_, op.input_gradient, [&](Span& part, float* results) {
    loops::relu_gradient(part.read(op.output), part.read(op.output_gradient), part.count(),
                         results);
  });
}

void Kernels::run(const ops::Unary& op) {
  if (op.function.kind == ops::UnaryFunction::gelu)
    return run_gelu(workers_, op.input, {}, op.output);
  fill(workers_, op.output, [&](Span& part, float* results) {
    loops::unary(op.function, part.read(op.input), part.count(), results);
  });
}

void Kernels::run(const ops::UnaryGradient& op) {
  if (op.function.kind == ops::UnaryFunction::gelu) {
    return run_gelu(workers_, op.saved, op.output_gradient, op.input_gradient);
  }
  fill(workers_, op.input_gradient, [&](Span& part, float* results) {
    loops::unary_gradient(op.function, part.read(op.saved), part.read(op.output_gradient),
                          part.count(), results);
  });
}

void Kernels::run(const ops::Binary& op) {
  const backend::StridedRows block(op);
  workers_.split(op.output.elements(), 1, [&](std::int64_t first, std::int64_t count) {
    for (const std::int64_t end = first + count; first < end; first += count) {
      const std::int64_t row = first / block.width();
      const std::int64_t column = first - (row * block.width());
      const backend::StridedRows::Pair at = block.offsets(row, column);
      count = std::min({block_elements, block.width() - column, end - first});
      fill(op.output, first, count, [&](Span& part, float* results) {
        loops::binary(op.function, part.read(op.left, at.first, block.steps().first),
                      part.read(op.right, at.second, block.steps().second), count, results);
      });
    }
  });
}

void Kernels::run(const ops::Dropout& op) {
  const std::int64_t samples = op.input.shape[0];
  const std::int64_t width = op.input.elements() / samples;
  const std::uint32_t threshold = ops::dropout_threshold(op.probability);
  const float scale = 1 / (1 - op.probability);
  workers_.for_each(samples, width, [&](std::int64_t sample) {
    const std::uint64_t key = Random(op.keys.as<std::uint64_t>()[sample]).fork(op.site).key();
    const std::int64_t start = sample * width;
    fill(op.output, start, width, [&](Span& part, float* results) {
      loops::dropout(part.read(op.input), part.count(), results, key, part.first() - start,
                     threshold, scale);
    });
  });
}

}  // namespace millrace::cpu
