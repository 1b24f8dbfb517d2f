#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <millrace/base/error.hpp>
#include <millrace/models/functions/parts.hpp>

namespace millrace {
namespace {

/// Some entries of one axis of a larger tensor.
struct Section {
  Section(const Shape& whole, int axis, std::int64_t first, std::int64_t count,
          std::int64_t step = 1)
      : shape(whole.with(axis, count)), within{ops::strides_of(whole)} {
    within.offset = first * within.strides.at(axis);
    if (count > 1) within.strides.at(axis) *= step;
  }

  Tensor read(Tape& tape, const Tensor& whole) const {
    Tensor part = tape.take(shape, whole.type);
    tape.stream().run(ops::StridedCopy{whole, part, shape, within, {ops::strides_of(shape)}});
    return part;
  }

  void write(Tape& tape, const Tensor& part, const Tensor& whole) const {
    tape.stream().run(ops::StridedCopy{part, whole, shape, {ops::strides_of(shape)}, within});
  }

  Shape shape;
  ops::StridedCopy::Place within;
};

Value slice_for(const char* function, Tape& tape, const Value& input, int axis, std::int64_t first,
                std::int64_t count, std::int64_t step) {
  detail::require_elements(function, input);
  const Shape whole = input.tensor.shape;
  const int along = detail::axis_within(function, input.tensor, axis);
  const std::int64_t start = first < 0 ? first + whole[along] : first;
  if (start < 0 || start >= whole[along] || count < 1 || step < 1 ||
      count - 1 > (whole[along] - 1 - start) / step) {
    const std::string entries =
        count == 1 && step == 1
            ? fmt::format("entry {}", first)
            : fmt::format("{} entries from {} on, in steps of {}", count, first, step);
    throw Error(fmt::format("{}: axis {} of {} has no {}", function, axis, to_string(input.tensor),
                            entries));
  }
  const Section section(whole, along, start, count, step);
  return detail::record_unary(tape, section.read(tape, input.tensor), input,
                              [=](Tape& back, const Tensor& gradient) {
                                Tensor result = back.take(whole, gradient.type);
                                back.stream().run(ops::Zero{result});
                                section.write(back, gradient, result);
                                return result;
                              });
}

}  // namespace

Value reshape(Tape& tape, const Value& input, std::vector<std::int64_t> extents) {
  const Shape shape = input.tensor.shape;
  double known = 1;  // a product of extents that do not fit may pass 64 bits
  bool is_valid = input.tensor && std::ssize(extents) <= Shape::max_rank;
  for (const std::int64_t extent : extents) {
    if (extent > 0) known *= static_cast<double>(extent);
    is_valid = is_valid && (extent > 0 || extent == -1);
  }
  const auto elements = static_cast<double>(shape.elements());
  const auto open = std::ranges::count(extents, -1);
  if (!is_valid || open > 1 || (open == 1 ? std::fmod(elements, known) != 0 : known != elements)) {
    throw Error(
        fmt::format("reshape: {} does not fit [{}]; give up to {} extents, of which one may be -1",
                    to_string(input.tensor), fmt::join(extents, ", "), +Shape::max_rank));
  }
  std::ranges::replace(extents, -1, static_cast<std::int64_t>(elements / known));
  return detail::record_unary(
      tape, detail::as_shape(input.tensor, Shape(extents)), input,
      [shape](Tape&, const Tensor& gradient) { return detail::as_shape(gradient, shape); });
}

Value permute(Tape& tape, const Value& input, std::vector<int> axes) {
  detail::require_elements("permute", input);
  for (int& axis : axes) axis = detail::axis_within("permute", input.tensor, axis);
  std::vector<int> inverse(input.tensor.shape.rank());
  std::iota(inverse.begin(), inverse.end(), 0);
  if (!std::ranges::is_permutation(axes, inverse)) {
    throw Error(fmt::format("permute: [{}] does not name each axis of {} once",
                            fmt::join(axes, ", "), to_string(input.tensor)));
  }
  std::ranges::sort(inverse, {}, [&](int place) { return axes[place]; });
  return detail::record_unary(tape, detail::permuted(tape, input.tensor, axes), input,
                              [inverse](Tape& back, const Tensor& gradient) {
                                return detail::permuted(back, gradient, inverse);
                              });
}

Value transpose(Tape& tape, const Value& input, int axis, int other_axis) {
  std::vector<int> axes(input.tensor.shape.rank());
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes[detail::axis_within("transpose", input.tensor, axis)],
            axes[detail::axis_within("transpose", input.tensor, other_axis)]);
  return permute(tape, input, std::move(axes));
}

Value slice(Tape& tape, const Value& input, int axis, std::int64_t first, std::int64_t count,
            std::int64_t step) {
  return slice_for("slice", tape, input, axis, first, count, step);
}

Value select(Tape& tape, const Value& input, int axis, std::int64_t index) {
  const Value entry = slice_for("select", tape, input, axis, index, 1, 1);
  const auto extents = entry.tensor.shape.extents();
  std::vector<std::int64_t> rest(extents.begin(), extents.end());
  rest.erase(rest.begin() + detail::axis_within("select", input.tensor, axis));
  return reshape(tape, entry, std::move(rest));
}

Value concatenate(Tape& tape, const std::vector<Value>& inputs, int axis) {
  if (inputs.empty()) throw Error("concatenate: got no inputs");
  for (const Value& input : inputs) detail::require_elements("concatenate", input);
  const Tensor& first = inputs[0].tensor;
  const int along = detail::axis_within("concatenate", first, axis);
  std::int64_t extent = 0;
  for (const Value& input : inputs) {
    if (input.tensor.type != first.type)
      detail::require_reals("concatenate", tape, inputs[0], input);
    const Shape& shape = input.tensor.shape;
    if (shape.rank() != first.shape.rank() || shape.with(along, 1) != first.shape.with(along, 1)) {
      throw Error(fmt::format("concatenate: {} and {} may differ only in axis {}",
                              to_string(first.shape), to_string(shape), axis));
    }
    extent += shape[along];
  }

  const Tensor output = tape.take(first.shape.with(along, extent), first.type);
  std::vector<std::pair<int, Section>> parts;  // by entry
  std::int64_t done = 0;
  for (const Value& input : inputs) {
    const Section section(output.shape, along, done, input.tensor.shape[along]);
    section.write(tape, input.tensor, output);
    if (input.wants_gradient()) parts.emplace_back(input.entry, section);
    done += section.shape[along];
  }
  const auto backward = [parts](Tape& back, const Tensor& gradient) {
    for (const auto& [entry, section] : parts) {
      back.add_gradient({.entry = entry}, section.read(back, gradient));
    }
  };
  return tape.record(output, {std::ranges::max(inputs, {}, &Value::entry)}, {}, backward);
}

Value broadcast_to(Tape& tape, const Value& input, const Shape& shape) {
  detail::require_elements("broadcast_to", input);
  const Shape own = input.tensor.shape;
  if (own == shape) return input;
  if (detail::broadcast_shape(own, shape) != shape || shape.elements() == 0) {
    throw Error(
        fmt::format("broadcast_to: {} does not broadcast to {}", to_string(own), to_string(shape)));
  }
  return detail::record_unary(tape, detail::repeated_to(tape, input.tensor, shape), input,
                              [own](Tape& back, const Tensor& gradient) {
                                return detail::reduced_to(back, gradient, own);
                              });
}

Value gather(Tape& tape, const Value& input, int axis, const Value& indices) {
  detail::require_real("gather", tape, input);
  detail::require_elements("gather", indices);
  const int along = detail::axis_within("gather", input.tensor, axis);
  const Shape& given = indices.tensor.shape;
  const std::optional<Shape> others =
      given.rank() == input.tensor.shape.rank()
          ? detail::broadcast_shape(input.tensor.shape.with(along, 1), given.with(along, 1))
          : std::nullopt;
  if (!others || indices.tensor.type != DType::i32) {
    throw Error(fmt::format(
        "gather: indices into {} must be i32 with as many axes, which broadcast except for axis "
        "{}, but are {}",
        to_string(input.tensor), axis, to_string(indices.tensor)));
  }
  const Value whole = broadcast_to(tape, input, others->with(along, input.tensor.shape[along]));
  const Tensor ids = detail::repeated_to(tape, indices.tensor, others->with(along, given[along]));
  const auto around = [along](const TensorView& tensor) {
    return tensor.reshaped(detail::around_axes(tensor.shape, along, along + 1));
  };
  const Tensor output = tape.take(ids.shape, input.tensor.type);
  tape.stream().run(ops::TakeAlongAxis{around(whole.tensor), around(ids), around(output)});
  return detail::record_unary(
      tape, output, whole,
      [ids, around, shape = whole.tensor.shape](Tape& back, const Tensor& gradient) {
        const Tensor sums = back.take(shape, DType::f32);
        back.stream().run(ops::Zero{sums});
        back.stream().run(ops::ScatterAdd{around(gradient), around(ids), around(sums)});
        return cast(back, {sums}, gradient.type).tensor;
      });
}

Value one_hot(Tape& tape, const Value& ids, std::int64_t classes) {
  detail::require_elements("one_hot", ids);
  const Shape& shape = ids.tensor.shape;
  if (ids.tensor.type != DType::i32 || classes < 1 || shape.rank() == Shape::max_rank) {
    throw Error(
        fmt::format("one_hot: needs i32 ids of up to {} axes and some classes, but got {} and {}",
                    Shape::max_rank - 1, to_string(ids.tensor), classes));
  }
  const Shape column{shape.elements(), 1, 1};
  const Value ones = broadcast_to(tape, full(tape, {}, 1), column);
  const Tensor rows = tape.take(column.with(1, classes), DType::f32);
  tape.stream().run(ops::Zero{rows});
  tape.stream().run(ops::ScatterAdd{ones.tensor, ids.tensor.reshaped(column), rows});
  std::vector<std::int64_t> extents(shape.extents().begin(), shape.extents().end());
  extents.push_back(classes);
  return reshape(tape, {rows}, std::move(extents));
}

}  // namespace millrace
