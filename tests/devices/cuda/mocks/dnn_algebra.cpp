// Matrix products, reductions, views and random numbers.

#include <algorithm>
#include <cmath>
#include <limits>

#include <millrace/devices/random.hpp>

#include "mocks/dnn_graph.hpp"
#include "mocks/product.hpp"

namespace millrace::mocks::dnn {
namespace {

struct Extents {
  std::uint64_t rows, depth, columns;
};

/// Adds steps `from` to `to` of the row-major product a b to `c`, as the column-major b^T a^T.
void add_steps(const float* a, const float* b, float* c, const Extents& extents, std::uint64_t from,
               std::uint64_t to, bool tf32) {
  if (from == to) return;
  const auto layout = [](std::uint64_t rows, std::uint64_t columns, std::uint64_t leading) {
    return Layout{.rows = rows,
                  .columns = columns,
                  .leading = static_cast<std::int64_t>(leading),
                  .type = CUDA_R_32F};
  };
  const auto [rows, depth, columns] = extents;
  const Layout result = layout(columns, rows, columns);
  multiply({{.compute_type = tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F},
            layout(columns, to - from, columns),
            layout(to - from, rows, depth),
            result,
            result},
           {.alpha = 1,
            .beta = 1,
            .a = reinterpret_cast<const std::byte*>(b + (from * columns)),
            .b = reinterpret_cast<const std::byte*>(a + from),
            .c = reinterpret_cast<const std::byte*>(c),
            .d = reinterpret_cast<std::byte*>(c)});
}

/// Sums each group of neighbouring heads, which only the gradients of grouped keys and values do.
Node group_sum_node(const Tensor& x, const Tensor& y, bool supported) {
  const auto compute = [count = y.elements(), group = x.sizes[1] / y.sizes[1],
                        head = y.sizes[2] * y.sizes[3]](const Inputs& inputs,
                                                        const Arithmetic& /*arithmetic*/) {
    std::vector<Values> results(1, Values(count));
    for (std::int64_t i = 0; i < count * group; ++i) {
      results[0][(i / head / group * head) + (i % head)] += (*inputs[0])[i];
    }
    return results;
  };
  return {"group sum", {x}, {y}, supported, compute};
}

}  // namespace

Node matmul_node(const Call& call, const Descriptor& operation) {
  const Tensor a = Tensor::from(call, operation.child(CUDNN_ATTR_OPERATION_MATMUL_ADESC));
  const Tensor b = Tensor::from(call, operation.child(CUDNN_ATTR_OPERATION_MATMUL_BDESC));
  const Tensor c = Tensor::from(call, operation.child(CUDNN_ATTR_OPERATION_MATMUL_CDESC));
  if (a.sizes.size() != 4) call.breach("only a product of rank 4 has a mock");
  const Integers& shape = a.sizes;
  // With grouped keys, so many neighbouring heads of `a` meet one of `b`.
  const std::int64_t group =
      b.sizes.size() == 4 ? std::max<std::int64_t>(shape[1] / b.sizes[1], 1) : 1;
  if (shape[1] % group != 0 ||
      b.sizes != Integers{shape[0], shape[1] / group, shape[3], b.sizes.back()} ||
      c.sizes != Integers{shape[0], shape[1], shape[2], b.sizes.back()}) {
    call.breach("the matrices' dimensions do not fit together");
  }
  const Extents extents{static_cast<std::uint64_t>(shape[2]), static_cast<std::uint64_t>(shape[3]),
                        static_cast<std::uint64_t>(b.sizes[3])};
  // Only a sum that is gathered in f32 memory is made with atomics.
  const bool gathers = !c.is_virtual && c.type == CUDNN_DATA_FLOAT;
  const auto compute = [extents, gathers, group, batches = shape[0] * shape[1]](
                           const Inputs& inputs, const Arithmetic& arithmetic) {
    Values left = *inputs[0];
    Values right = *inputs[1];
    round_to(arithmetic.factors, left);
    round_to(arithmetic.factors, right);
    const auto [rows, depth, columns] = extents;
    const std::uint64_t split = gathers ? arithmetic.split % depth : 0;
    std::vector<Values> results(1, Values(batches * rows * columns));
    for (std::int64_t batch = 0; batch < batches; ++batch) {
      for (const auto& [from, to] : {std::pair(split, depth), std::pair(std::uint64_t{0}, split)}) {
        add_steps(&left[batch * rows * depth], &right[batch / group * depth * columns],
                  &results[0][batch * rows * columns], extents, from, to, arithmetic.tf32);
      }
    }
    return results;
  };
  const auto precision = operation.child(CUDNN_ATTR_OPERATION_MATMUL_DESC)
                             .value<cudnnDataType_t>(CUDNN_ATTR_MATMUL_COMP_TYPE);
  const bool supported = precision == CUDNN_DATA_FLOAT && a.is_real() && b.is_real() && c.is_real();
  return {"matmul", {a, b}, {c}, supported, compute};
}

Node reduction_node(const Call& call, const Descriptor& operation) {
  const Tensor x = Tensor::from(call, operation.child(CUDNN_ATTR_OPERATION_REDUCTION_XDESC));
  const Tensor y = Tensor::from(call, operation.child(CUDNN_ATTR_OPERATION_REDUCTION_YDESC));
  const Descriptor& settings = operation.child(CUDNN_ATTR_OPERATION_REDUCTION_DESC);
  const auto kind = settings.value<cudnnReduceTensorOp_t>(CUDNN_ATTR_REDUCTION_OPERATOR);
  const bool sums = kind == CUDNN_REDUCE_TENSOR_ADD;
  if (!sums && kind != CUDNN_REDUCE_TENSOR_MAX) {
    call.breach("reduction " + std::to_string(kind) + " has no mock");
  }
  const bool is_wide =
      settings.value<cudnnDataType_t>(CUDNN_ATTR_REDUCTION_COMP_TYPE) == CUDNN_DATA_FLOAT;
  if (x.sizes.size() == 4 && y.sizes.size() == 4 && y.sizes[1] < x.sizes[1] &&
      x.sizes[1] % y.sizes[1] == 0 &&
      y.sizes == Integers{x.sizes[0], y.sizes[1], x.sizes[2], x.sizes[3]}) {
    return group_sum_node(x, y, sums && is_wide);
  }
  const auto compute = [sums, count = y.elements(), sizes = x.sizes,
                        strides = broadcast(call, y, x)](const Inputs& inputs,
                                                         const Arithmetic& /*arithmetic*/) {
    std::vector<Values> results(1,
                                Values(count, sums ? 0 : -std::numeric_limits<float>::infinity()));
    for (const float* value = inputs[0]->data(); const std::int64_t at : offsets(sizes, strides)) {
      float& total = results[0][at];
      total = sums ? total + *value : std::fmax(total, *value);
      ++value;
    }
    return results;
  };
  Integers rows = x.sizes;
  rows.back() = 1;
  const bool supported = y.sizes == rows && y.type == CUDNN_DATA_FLOAT && is_wide;
  return {sums ? "sum" : "maximum", {x}, {y}, supported, compute};
}

/// The output views the input's memory, so an axis is known by its size and its stride.
Node reshape_node(const Call& call, const Descriptor& operation) {
  const Tensor x = Tensor::from(call, operation.child(CUDNN_ATTR_OPERATION_RESHAPE_XDESC));
  const Tensor y = Tensor::from(call, operation.child(CUDNN_ATTR_OPERATION_RESHAPE_YDESC));
  if (x.elements() != y.elements()) call.breach("a reshape changes the number of elements");
  const Integers packed = broadcast(call, x, x);
  Integers steps(y.sizes.size());
  bool permutes = true;
  for (std::size_t to = 0; to < steps.size(); ++to) {
    for (std::size_t from = 0; from < packed.size(); ++from) {
      if (x.sizes[from] == y.sizes[to] && x.strides[from] == y.strides[to])
        steps[to] = packed[from];
    }
    permutes = permutes && (steps[to] != 0 || y.sizes[to] == 1);
  }
  const auto compute = [steps, sizes = y.sizes](const Inputs& inputs,
                                                const Arithmetic& /*arithmetic*/) {
    std::vector<Values> results(1);
    results[0].reserve(inputs[0]->size());
    for (const std::int64_t at : offsets(sizes, steps)) results[0].push_back((*inputs[0])[at]);
    return results;
  };
  return {"view", {x}, {y}, permutes, compute};
}

/// The numbers are not cuDNN's. Like those, they depend on the seed, the offset and the place only.
Node random_node(const Call& call, const Descriptor& operation) {
  const Tensor seed = Tensor::from(call, operation.child(CUDNN_ATTR_OPERATION_RNG_SEED));
  const Tensor offset = Tensor::from(call, operation.child(CUDNN_ATTR_OPERATION_RNG_OFFSET_DESC));
  const Tensor y = Tensor::from(call, operation.child(CUDNN_ATTR_OPERATION_RNG_YDESC));
  for (const Tensor& number : {seed, offset}) {
    if (number.type != CUDNN_DATA_INT64 || number.elements() != 1) {
      call.breach("the seed and the offset are one int64 each");
    }
  }
  const Descriptor& settings = operation.child(CUDNN_ATTR_OPERATION_RNG_DESC);
  if (settings.value<int>(CUDNN_ATTR_RNG_DISTRIBUTION) != CUDNN_RNG_DISTRIBUTION_BERNOULLI) {
    call.breach("only the Bernoulli distribution has a mock");
  }
  const auto chance = settings.value<double>(CUDNN_ATTR_RNG_BERNOULLI_DIST_PROBABILITY);
  if (std::isnan(chance) || chance < 0 || chance > 1) call.breach("a probability is from 0 to 1");
  const auto compute = [chance, count = y.elements()](const Inputs& inputs,
                                                      const Arithmetic& /*arithmetic*/) {
    Random random(0);
    for (const Values* number : inputs) {
      for (const float piece : *number) random = random.fork(static_cast<std::uint64_t>(piece));
    }
    std::vector<Values> results(1, Values(count));
    for (float& value : results[0]) value = random.uniform() < chance ? 1 : 0;
    return results;
  };
  return {"random", {seed, offset}, {y}, y.is_real(), compute};
}

}  // namespace millrace::mocks::dnn
