#pragma once

// The general set: functions of tensors that have no parameters, under PyTorch's names. Each runs
// on every device, records its gradient, and takes f32, bf16 or f16 whatever the pass's own type.
// A negative axis counts from the end.

#include <cstdint>
#include <initializer_list>
#include <vector>

#include <millrace/models/tape.hpp>

namespace millrace {

// Sources

/// A parameter as a value, in the device's axis order and the pass's type.
Value value_of(Tape& tape, Parameter parameter);
/// In the pass's type. With no axes it is an f32 number, which fits any shape and real type.
Value full(Tape& tape, const Shape& shape, float value);
/// No gradient flows back through the result.
inline Value detach(Tape& /*tape*/, const Value& input) {
  return {input.tensor};
}
/// From u8, i32 or a real type to f32, bf16 or f16. Layers take `tape.real()`.
Value cast(Tape& tape, const Value& input, DType type);
/// f32 [..., classes], from i32 ids. One that is no class gives a row of zeros.
Value one_hot(Tape& tape, const Value& ids, std::int64_t classes);

// Shapes. These take integers too, and all but `reshape` copy.

/// One extent may be -1, for what is left.
Value reshape(Tape& tape, const Value& input, std::vector<std::int64_t> extents);
/// The result's axis i is the input's `axes[i]`.
Value permute(Tape& tape, const Value& input, std::vector<int> axes);
Value transpose(Tape& tape, const Value& input, int axis, int other_axis);
/// `count` entries of an axis, `step` apart. A negative `first` counts from the end.
Value slice(Tape& tape, const Value& input, int axis, std::int64_t first, std::int64_t count,
            std::int64_t step = 1);
/// One entry. The result lacks that axis.
Value select(Tape& tape, const Value& input, int axis, std::int64_t index);
Value concatenate(Tape& tape, const std::vector<Value>& inputs, int axis = -1);
Value broadcast_to(Tape& tape, const Value& input, const Shape& shape);

/// PyTorch's `take_along_dim`: the entries that i32 `indices` name along an axis. Both have as many
/// axes, and the others broadcast. An index outside the axis gives NaN.
Value gather(Tape& tape, const Value& input, int axis, const Value& indices);

// Of two values that broadcast as in NumPy. They have one type, unless one has no axes and takes
// the other's.

Value add(Tape& tape, const Value& left, const Value& right);
Value subtract(Tape& tape, const Value& left, const Value& right);
Value multiply(Tape& tape, const Value& left, const Value& right);
Value divide(Tape& tape, const Value& left, const Value& right);
/// Equal values share the gradient.
Value maximum(Tape& tape, const Value& left, const Value& right);
Value minimum(Tape& tape, const Value& left, const Value& right);
/// 1 or 0, with no gradient.
Value equal(Tape& tape, const Value& left, const Value& right);
Value greater(Tape& tape, const Value& left, const Value& right);
/// `chosen` where `condition`, of any type that `cast` takes, is not 0, and else `other`.
Value where(Tape& tape, const Value& condition, const Value& chosen, const Value& other);

/// [..., rows, depth] times [..., depth, columns]. The leading axes broadcast.
Value matmul(Tape& tape, const Value& left, const Value& right);

// Of each element.

/// input * factor + shift.
Value scale(Tape& tape, const Value& input, float factor, float shift = 0);
Value abs(Tape& tape, const Value& input);
Value clamp(Tape& tape, const Value& input, float least, float most);
Value pow(Tape& tape, const Value& input, float exponent);
Value sqrt(Tape& tape, const Value& input);
Value rsqrt(Tape& tape, const Value& input);
Value exp(Tape& tape, const Value& input);
Value log(Tape& tape, const Value& input);
Value sin(Tape& tape, const Value& input);
Value cos(Tape& tape, const Value& input);
Value leaky_relu(Tape& tape, const Value& input, float slope = 0.01F);
Value sigmoid(Tape& tape, const Value& input);
Value tanh(Tape& tape, const Value& input);
Value softplus(Tape& tape, const Value& input);
Value silu(Tape& tape, const Value& input);
/// The exact form.
Value gelu(Tape& tape, const Value& input);

// Over axes, in f32 and rounded once. The result lacks them, or with `keep` has the extent 1 there.

/// An axis, or several in braces.
struct AxisList {
  AxisList(int axis) : axes{axis} {}
  AxisList(std::initializer_list<int> several) : axes(several) {}

  std::vector<int> axes;
};

Value sum(Tape& tape, const Value& input, const AxisList& axes, bool keep = false);
Value mean(Tape& tape, const Value& input, const AxisList& axes, bool keep = false);
/// Equal values share the gradient.
Value amax(Tape& tape, const Value& input, const AxisList& axes, bool keep = false);
Value amin(Tape& tape, const Value& input, const AxisList& axes, bool keep = false);

/// Over the last axis.
Value softmax(Tape& tape, const Value& input);
Value log_softmax(Tape& tape, const Value& input);

}  // namespace millrace
