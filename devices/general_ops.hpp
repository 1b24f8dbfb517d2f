#pragma once

// The general set, from which any other op can be composed. The rules of ops.hpp hold here too, and
// NaN passes through all but the comparisons.

#include <array>
#include <cstdint>

#include <millrace/devices/tensor.hpp>

namespace millrace::ops {

/// PyTorch's function of that name, with its slope at corners. GELU is the exact form.
struct UnaryFunction {
  enum Kind : std::uint8_t {
    abs,
    clamp,       // to [first, second]
    leaky_relu,  // with the slope `first` below 0
    pow,         // to the power `first`
    log,
    sin,
    cos,
    softplus,
    silu,
    gelu,
    // The slopes of these follow from their outputs.
    sqrt,
    rsqrt,
    exp,
    sigmoid,
    tanh,
  };

  constexpr bool saves_output() const { return kind >= sqrt; }

  Kind kind = sigmoid;
  float first = 0, second = 0;
};

struct Unary {
  TensorView input, output;  // real, one shape
  UnaryFunction function;
};

struct UnaryGradient {
  TensorView saved;  // the forward op's input, or its output if the function `saves_output`
  TensorView output_gradient, input_gradient;  // real, one shape
  UnaryFunction function;
};

enum class BinaryFunction : std::uint8_t {
  add,
  subtract,
  multiply,
  divide,
  maximum,
  minimum,
  equal,         // 1 or 0
  greater,       // 1 or 0
  right_if,      // right where left is not 0, and else 0
  right_unless,  // right where left is 0, and else 0
};

/// An input broadcasts as in NumPy: it may lack leading axes, or have the extent 1 in any.
struct Binary {
  TensorView left, right, output;  // real
  BinaryFunction function = BinaryFunction::add;
};

/// Over each row.
struct Softmax {
  TensorView input, output;  // real [rows, width]
};

struct SoftmaxGradient {
  TensorView output, output_gradient, input_gradient;  // real [rows, width]
};

/// The elements from one index to the next, along each axis.
using Strides = std::array<std::int64_t, Shape::max_rank>;

/// Those of a dense tensor.
inline Strides strides_of(const Shape& shape) {
  Strides strides{};
  for (int axis = 0; axis < shape.rank(); ++axis) {
    strides.at(axis) = Shape(shape.extents().subspan(axis + 1)).elements();
  }
  return strides;
}

/// Those that read a dense tensor as if it were broadcast to `wide`.
inline Strides broadcast_strides(const Shape& shape, const Shape& wide) {
  const Strides own = strides_of(shape);
  Strides strides{};
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] > 1) strides.at(axis + wide.rank() - shape.rank()) = own.at(axis);
  }
  return strides;
}

/// Copies a block of `extents`, and leaves the rest of the output alone. This permutes, slices,
/// joins and broadcasts. No two elements may land in one place, nor on the input.
struct StridedCopy {
  struct Place {
    Strides strides{};        // none is negative
    std::int64_t offset = 0;  // of the first element
  };

  TensorView input, output;  // any one type
  Shape extents;
  Place from, to;
};

enum class Reduction : std::uint8_t { sum, maximum, minimum };

/// Over the middle axis, times `scale`.
struct Reduce {
  TensorView input;   // real [outer, length, inner]
  TensorView output;  // real [outer, inner]
  Reduction reduction = Reduction::sum;
  float scale = 1;
};

/// output[b] = left[b] right[b]. One factor, but not both, may lie with its last two axes swapped.
struct BatchedMatmul {
  TensorView left;    // real [batches, rows, depth]
  TensorView right;   // real [batches, depth, columns]
  TensorView output;  // real [batches, rows, columns]
  bool left_transposed = false;
  bool right_transposed = false;

  std::int64_t depth() const { return left.shape[left_transposed ? 1 : 2]; }
};

/// output[o, c, i] = input[o, indices[o, c, i], i]. An index outside the axis gives NaN.
struct TakeAlongAxis {
  TensorView input;    // real [outer, length, inner]
  TensorView indices;  // i32 [outer, count, inner]
  TensorView output;   // real [outer, count, inner]
};

/// Its gradient: sums[o, indices[o, c, i], i] += input[o, c, i], in the order of c. An index
/// outside the axis adds nothing.
struct ScatterAdd {
  TensorView input;    // real [outer, count, inner]
  TensorView indices;  // i32 [outer, count, inner]
  TensorView sums;     // f32 [outer, length, inner]
};

}  // namespace millrace::ops
