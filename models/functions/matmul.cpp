#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/models/functions/parts.hpp>

namespace millrace {
namespace {

/// One factor, as `batches` matrices.
struct Factor {
  Tensor values;
  bool transposed = false;

  TensorView matrices(std::int64_t batches) const {
    const std::int64_t columns = values.shape[-1];
    return values.reshaped({batches, values.elements() / batches / columns, columns});
  }
};

Tensor product_of(Tape& tape, std::int64_t batches, const Factor& left, const Factor& right,
                  const Shape& shape) {
  const Factor output{tape.take(shape, left.values.type)};
  tape.stream().run(ops::BatchedMatmul{left.matrices(batches), right.matrices(batches),
                                       output.matrices(batches), left.transposed,
                                       right.transposed});
  return output.values;
}

}  // namespace

Value matmul(Tape& tape, const Value& left, const Value& right) {
  detail::require_reals("matmul", tape, left, right);
  const Shape& first = left.tensor.shape;
  const Shape& second = right.tensor.shape;
  const auto leading = [](const Shape& shape) { return shape.with(-2, 1).with(-1, 1); };
  const std::optional<Shape> batch =
      first.rank() >= 2 && second.rank() >= 2 && first[-1] == second[-2]
          ? detail::broadcast_shape(leading(first), leading(second))
          : std::nullopt;
  if (!batch) {
    throw Error(fmt::format(
        "matmul: {} and {} are not [..., rows, depth] and [..., depth, columns] with leading axes "
        "that broadcast",
        to_string(first), to_string(second)));
  }
  const auto all_of = [&](std::int64_t rows, std::int64_t columns) {
    return batch->with(-2, rows).with(-1, columns);
  };
  // With one matrix on the right, all those on the left are one tall matrix.
  const bool is_shared = leading(second).elements() == 1;
  const std::int64_t batches = is_shared ? 1 : batch->elements();
  const Value a = broadcast_to(tape, left, all_of(first[-2], first[-1]));
  const Value b = is_shared ? right : broadcast_to(tape, right, all_of(second[-2], second[-1]));

  const auto backward = [a, b, batches](Tape& back, const Tensor& gradient) {
    if (a.wants_gradient()) {
      back.add_gradient(a, product_of(back, batches, {gradient}, {b.tensor, true}, a.tensor.shape));
    }
    if (b.wants_gradient()) {
      back.add_gradient(b, product_of(back, batches, {a.tensor, true}, {gradient}, b.tensor.shape));
    }
  };
  return tape.record(
      product_of(tape, batches, {a.tensor}, {b.tensor}, all_of(first[-2], second[-1])), {a, b}, {},
      backward);
}

}  // namespace millrace
