#pragma once

// Causal attention, spelled out as cudnn-frontend does it.

#include <set>

#include "mocks_tests/dnn_rig.hpp"

namespace millrace::testing {

/// Of two samples and two heads. A test changes the members, and then asks for a graph.
struct AttentionGraph : Library {
  enum Id : std::uint8_t {
    queries = 1,
    keys,
    values,
    output,
    log_sums,
    output_gradient,
    query_gradient,
    key_gradient,
    value_gradient,
    dots,
    gathered,
    seed,
    offset,
    scale,
    minus_infinity,
    kept,
    restore,
  };

  static Integers packed(const Integers& s) { return {s[1] * s[2] * s[3], s[2] * s[3], s[3], 1}; }
  static Tensor transposed(Tensor tensor) {
    std::swap(tensor.sizes[2], tensor.sizes[3]);
    std::swap(tensor.strides[2], tensor.strides[3]);
    return tensor;
  }
  static Tensor scalar(Id id) {
    return {.id = id, .sizes = {1, 1, 1, 1}, .strides = {1, 1, 1, 1}, .by_value = true};
  }

  /// One of `parts` that interleave, as in [samples, length, parts, heads, head_size].
  Tensor features(Id id, std::int64_t parts = 3) const {
    const std::int64_t row = parts * 2 * head_size;
    const bool is_shared = id == keys || id == values || id == key_gradient || id == value_gradient;
    return {id,
            {2, is_shared ? key_heads : 2, length, head_size},
            type,
            {length * row, head_size, row, 1},
            alignment};
  }
  Tensor statistics(Id id) const {
    return {id, {2, 2, length, 1}, CUDNN_DATA_FLOAT, packed({2, 2, length, 1})};
  }
  Tensor inner(const Integers& sizes, cudnnDataType_t held = CUDNN_DATA_FLOAT) {
    return {++last_id, sizes, held, packed(sizes), 16, true};
  }
  Tensor square(cudnnDataType_t held = CUDNN_DATA_FLOAT) {
    return inner({2, 2, length, length}, held);
  }

  Descriptor link(const Tensor& tensor) {
    if (!tensor.is_virtual) used.insert(tensor.id);
    return tensor.done();
  }

  Tensor apply(cudnnPointwiseMode_t mode, const std::vector<Tensor>& inputs, const Tensor& y,
               std::int64_t axis = -1) {
    Draft settings(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    settings.set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
        .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
        .set(CUDNN_ATTR_POINTWISE_AXIS, {axis});
    operations.push_back(Draft(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
                             .link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, settings.done())
                             .link(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, link(inputs[0]))
                             .link(CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                                   inputs.size() > 1 ? link(inputs[1]) : nullptr)
                             .link(CUDNN_ATTR_OPERATION_POINTWISE_TDESC,
                                   inputs.size() > 2 ? link(inputs[2]) : nullptr)
                             .link(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, link(y))
                             .done());
    return y;
  }
  Tensor apply(cudnnPointwiseMode_t mode, const std::vector<Tensor>& inputs) {
    return apply(mode, inputs, inner(inputs[0].sizes));
  }
  Tensor times(const Tensor& x, const Tensor& b) { return apply(CUDNN_POINTWISE_MUL, {x, b}); }

  Tensor matmul(const Tensor& a, const Tensor& b, const Tensor& c) {
    Draft settings(CUDNN_BACKEND_MATMUL_DESCRIPTOR);
    settings.set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
    operations.push_back(Draft(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
                             .link(CUDNN_ATTR_OPERATION_MATMUL_DESC, settings.done())
                             .link(CUDNN_ATTR_OPERATION_MATMUL_ADESC, link(a))
                             .link(CUDNN_ATTR_OPERATION_MATMUL_BDESC, link(b))
                             .link(CUDNN_ATTR_OPERATION_MATMUL_CDESC, link(c))
                             .done());
    return c;
  }

  Tensor reduce(cudnnReduceTensorOp_t kind, const Tensor& x) {
    return reduce(kind, x, inner({2, 2, length, 1}));
  }
  Tensor reduce(cudnnReduceTensorOp_t kind, const Tensor& x, const Tensor& y) {
    Draft settings(CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
    settings.set(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, kind)
        .set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
    operations.push_back(Draft(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
                             .link(CUDNN_ATTR_OPERATION_REDUCTION_DESC, settings.done())
                             .link(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, link(x))
                             .link(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, link(y))
                             .done());
    return y;
  }

  /// The gradient of the keys or the values.
  void sum_heads(const Tensor& a, const Tensor& b, Id id) {
    if (key_heads == 2) {
      matmul(a, b, features(id));
    } else {
      reduce(group_reduction, matmul(a, b, inner(b.sizes, type)), features(id));
    }
  }

  Tensor transpose(const Tensor& x) {
    Tensor y = transposed(x);
    if (!swaps_strides && x.is_virtual) y.strides = x.strides;
    y.id = ++last_id;
    y.type = type;
    y.is_virtual = true;
    operations.push_back(Draft(CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
                             .link(CUDNN_ATTR_OPERATION_RESHAPE_XDESC, link(x))
                             .link(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, link(y))
                             .done());
    return y;
  }

  Tensor random() {
    Tensor y = square();
    const auto number = [&](Id id) { return link({id, {1, 1, 1, 1}, seed_type, {1, 1, 1, 1}}); };
    Draft settings(CUDNN_BACKEND_RNG_DESCRIPTOR);
    settings
        .set(CUDNN_ATTR_RNG_DISTRIBUTION, CUDNN_TYPE_RNG_DISTRIBUTION,
             CUDNN_RNG_DISTRIBUTION_BERNOULLI)
        .set(CUDNN_ATTR_RNG_BERNOULLI_DIST_PROBABILITY, CUDNN_TYPE_DOUBLE, keep);
    operations.push_back(Draft(CUDNN_BACKEND_OPERATION_RNG_DESCRIPTOR)
                             .link(CUDNN_ATTR_OPERATION_RNG_DESC, settings.done())
                             .link(CUDNN_ATTR_OPERATION_RNG_SEED, number(seed))
                             .link(CUDNN_ATTR_OPERATION_RNG_OFFSET_DESC, number(offset))
                             .link(CUDNN_ATTR_OPERATION_RNG_YDESC, link(y))
                             .done());
    return y;
  }

  Tensor masked(const Tensor& x) {
    const Tensor row = apply(CUDNN_POINTWISE_GEN_INDEX, {x}, square(CUDNN_DATA_INT32), row_axis);
    const Tensor column = apply(CUDNN_POINTWISE_GEN_INDEX, {x}, square(CUDNN_DATA_INT32), 3);
    const Tensor seen = apply(comparison, {row, column}, square(CUDNN_DATA_BOOLEAN));
    return apply(CUDNN_POINTWISE_BINARY_SELECT, {x, scalar(minus_infinity), seen});
  }

  /// Starts a new graph.
  Tensor scores() {
    operations.clear();
    used.clear();
    return times(matmul(features(queries), transposed(features(keys)), square()), scalar(scale));
  }

  const Descriptors& forward() {
    const Tensor s = masked(scores());
    const Tensor maximum = reduce(CUDNN_REDUCE_TENSOR_MAX, s);
    const Tensor powers = apply(CUDNN_POINTWISE_EXP, {apply(CUDNN_POINTWISE_SUB, {s, maximum})});
    const Tensor sum = reduce(CUDNN_REDUCE_TENSOR_ADD, powers);
    apply(CUDNN_POINTWISE_ADD, {maximum, apply(CUDNN_POINTWISE_LOG, {sum})}, statistics(log_sums));
    Tensor p =
        apply(CUDNN_POINTWISE_DIV, {powers, sum}, square(keep < 1 ? CUDNN_DATA_FLOAT : type));
    if (keep < 1)
      p = apply(CUDNN_POINTWISE_MUL, {times(p, random()), scalar(restore)}, square(type));
    matmul(p, features(values), features(output, 1));
    return operations;
  }

  const Descriptors& backward(bool gathers) {
    const Tensor p = apply(CUDNN_POINTWISE_EXP,
                           {masked(apply(CUDNN_POINTWISE_SUB, {scores(), statistics(log_sums)}))});
    const Tensor mask = keep < 1 ? random() : Tensor{};
    const auto thinned = [&](const Tensor& x) { return keep < 1 ? times(x, mask) : x; };
    const auto restored = [&](const Tensor& x) { return keep < 1 ? times(x, scalar(restore)) : x; };
    const Tensor slope = features(output_gradient, 1);
    const Tensor sum = reduce(CUDNN_REDUCE_TENSOR_ADD, times(slope, features(output, 1)));
    const Tensor r = apply(CUDNN_POINTWISE_MUL, {sum, scalar(kept)}, statistics(dots));
    sum_heads(transpose(restored(thinned(p))), slope, value_gradient);
    const Tensor dp = thinned(matmul(slope, transposed(features(values)), square()));
    const Tensor g = times(restored(times(apply(CUDNN_POINTWISE_SUB, {dp, r}), p)), scalar(scale));
    sum_heads(transpose(g), features(queries), key_gradient);
    const Tensor result = features(query_gradient);
    const Tensor wide{gathered, result.sizes, CUDNN_DATA_FLOAT, packed(result.sizes)};
    matmul(g, transpose(transposed(features(keys))), gathers ? wide : result);
    if (gathers) apply(CUDNN_POINTWISE_IDENTITY, {wide}, result);
    return operations;
  }

  std::int64_t length = 5, head_size = 8, alignment = 16, row_axis = 2, key_heads = 2;
  cudnnReduceTensorOp_t group_reduction = CUDNN_REDUCE_TENSOR_ADD;
  cudnnDataType_t type = CUDNN_DATA_HALF, seed_type = CUDNN_DATA_INT64;
  cudnnPointwiseMode_t comparison = CUDNN_POINTWISE_CMP_GE;
  bool swaps_strides = true;
  double keep = 1;

  Descriptors operations;
  /// The ids that the graph needs pointers for.
  std::set<std::int64_t> used;
  std::int64_t last_id = 100;
};

}  // namespace millrace::testing
