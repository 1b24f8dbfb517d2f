#include <utility>

#include <millrace/devices/cuda/cudnn/graph.hpp>

// cuDNN's one-piece attention has neither a causal mask nor dropout, so the formulas are spelled
// out. It recognises these very operations, in this order, and compiles a flash kernel for them.

namespace millrace::cuda::cudnn {

class Graph::Attention {
 public:
  Attention(Graph& graph, const Problem& problem)
      : graph_(graph),
        problem_(problem),
        real_(problem.type == DType::f16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16),
        queries_(projected(Role::query, problem.extents[1])),
        keys_(projected(Role::key, problem.key_heads, true)),
        output_(attended(Role::output)),
        log_sums_(dense(Role::log_sums, 1)),
        scale_(scalar(Role::score_scale)) {
    if (problem.dropout > 0) {
      mask_ = draw_mask();
      boost_ = scalar(Role::dropout_scale);
    }
  }

  void add_forward() {
    const Node scores = causal(times(matmul(queries_, keys_, square()), scale_));
    const Node largest = reduce_rows(CUDNN_REDUCE_TENSOR_MAX, scores);
    const Node powers = apply(CUDNN_POINTWISE_EXP, apply(CUDNN_POINTWISE_SUB, scores, largest));
    const Node total = reduce_rows(CUDNN_REDUCE_TENSOR_ADD, powers);
    write(CUDNN_POINTWISE_ADD, largest, apply(CUDNN_POINTWISE_LOG, total), log_sums_);
    const Node probabilities = square(real_);
    if (mask_.part == nullptr) {
      write(CUDNN_POINTWISE_DIV, powers, total, probabilities);
    } else {
      write(CUDNN_POINTWISE_MUL, times(apply(CUDNN_POINTWISE_DIV, powers, total), mask_), boost_,
            probabilities);
    }
    matmul(probabilities, projected(Role::value, problem_.key_heads), output_);
  }

  void add_backward() {
    const Node incoming = attended(Role::attended_gradient);
    const Node row_sums =
        write(CUDNN_POINTWISE_MUL, reduce_rows(CUDNN_REDUCE_TENSOR_ADD, times(incoming, output_)),
              scalar(Role::kept_share), dense(Role::row_sums, 1));
    const Node scores = times(matmul(queries_, keys_, square()), scale_);
    const Node probabilities =
        apply(CUDNN_POINTWISE_EXP, causal(apply(CUDNN_POINTWISE_SUB, scores, log_sums_)));
    sum_for_key_heads(transpose(times(times(probabilities, mask_), boost_), real_), incoming,
                      Role::value_gradient);

    const Node values = projected(Role::value, problem_.key_heads, true);
    Node gradient = times(matmul(incoming, values, square()), mask_);
    gradient = times(apply(CUDNN_POINTWISE_SUB, gradient, row_sums), probabilities);
    gradient = times(times(gradient, boost_), scale_);
    sum_for_key_heads(transpose(gradient, real_), queries_, Role::key_gradient);

    const Node result = projected(Role::query_gradient, problem_.extents[1]);
    const Node sums = problem_.adds ? dense(Role::query_sums, problem_.extents[3]) : result;
    matmul(gradient, transpose(keys_, CUDNN_DATA_FLOAT), sums);
    if (problem_.adds) write(CUDNN_POINTWISE_IDENTITY, sums, {}, result);
  }

 private:
  /// A tensor, whose axes are the sample, the head, and a matrix's row and column.
  struct Node {
    Part part = nullptr;
    Axes extents{};
    Axes strides{};
  };

  static Axes swapped(Axes axes) {
    std::swap(axes[2], axes[3]);
    return axes;
  }

  Node make(Role role, const Axes& extents, const Axes& strides, cudnnDataType_t type) {
    return {graph_.tensor(role, extents, strides, type), extents, strides};
  }

  Role next_virtual() { return static_cast<Role>(virtual_id_++); }

  /// A view of `count` of the heads that each token has, `all` in all.
  Node heads(Role role, std::int64_t count, std::int64_t all, bool is_transposed) {
    Axes extents = problem_.extents;
    extents[1] = count;
    const std::int64_t token = all * extents[3];
    const Axes strides{extents[2] * token, extents[3], token, 1};
    return is_transposed ? make(role, swapped(extents), swapped(strides), real_)
                         : make(role, extents, strides, real_);
  }

  Node projected(Role role, std::int64_t count, bool is_transposed = false) {
    return heads(role, count, problem_.extents[1] + (2 * problem_.key_heads), is_transposed);
  }
  Node attended(Role role) { return heads(role, problem_.extents[1], problem_.extents[1], false); }

  Node dense(Role role, std::int64_t columns, cudnnDataType_t type = CUDNN_DATA_FLOAT) {
    Axes extents = problem_.extents;
    extents[3] = columns;
    const std::int64_t matrix = extents[2] * columns;
    return make(role, extents, {extents[1] * matrix, matrix, columns, 1}, type);
  }

  Node square(cudnnDataType_t type = CUDNN_DATA_FLOAT) {
    return dense(next_virtual(), problem_.extents[2], type);
  }

  Node scalar(Role role, cudnnDataType_t type = CUDNN_DATA_FLOAT) {
    return make(role, {1, 1, 1, 1}, {1, 1, 1, 1}, type);
  }

  Node write(cudnnPointwiseMode_t mode, const Node& left, const Node& right, const Node& result) {
    graph_.add_pointwise(mode, left.part, right.part, result.part);
    return result;
  }

  Node apply(cudnnPointwiseMode_t mode, const Node& left, const Node& right) {
    return write(mode, left, right,
                 make(next_virtual(), left.extents, left.strides, CUDNN_DATA_FLOAT));
  }
  Node apply(cudnnPointwiseMode_t mode, const Node& input) { return apply(mode, input, {}); }

  /// A factor that does not exist is left out.
  Node times(const Node& left, const Node& right) {
    return right.part == nullptr ? left : apply(CUDNN_POINTWISE_MUL, left, right);
  }

  Node causal(const Node& scores) {
    if (!problem_.causal) return scores;
    const auto index_along = [&](std::int64_t axis) {
      return graph_.add_pointwise(CUDNN_POINTWISE_GEN_INDEX, scores.part, nullptr,
                                  square(CUDNN_DATA_INT32).part, nullptr, axis);
    };
    Part rows = index_along(2);
    Part visible = graph_.add_pointwise(CUDNN_POINTWISE_CMP_GE, rows, index_along(3),
                                        square(CUDNN_DATA_BOOLEAN).part);
    const Node result = square();
    graph_.add_pointwise(CUDNN_POINTWISE_BINARY_SELECT, scores.part,
                         scalar(Role::hidden_score).part, result.part, visible);
    return result;
  }

  Node matmul(const Node& left, const Node& right, const Node& result) {
    Descriptor& settings = graph_.start(CUDNN_BACKEND_MATMUL_DESCRIPTOR);
    settings.set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT).finalize();
    graph_.add_operation(graph_.start(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
                             .link(CUDNN_ATTR_OPERATION_MATMUL_ADESC, left.part)
                             .link(CUDNN_ATTR_OPERATION_MATMUL_BDESC, right.part)
                             .link(CUDNN_ATTR_OPERATION_MATMUL_CDESC, result.part)
                             .link(CUDNN_ATTR_OPERATION_MATMUL_DESC, settings.get()));
    return result;
  }

  /// Writes left times right as the keys' or the values' gradient. With grouped keys each head has
  /// a product in the real type, which cuDNN keeps in its workspace and then sums for each group.
  void sum_for_key_heads(const Node& left, const Node& right, Role role) {
    const Node result = projected(role, problem_.key_heads);
    if (problem_.key_heads == problem_.extents[1]) {
      matmul(left, right, result);
      return;
    }
    reduce(CUDNN_REDUCE_TENSOR_ADD,
           matmul(left, right, dense(next_virtual(), problem_.extents[3], real_)), result);
  }

  Node reduce_rows(cudnnReduceTensorOp_t kind, const Node& input) {
    return reduce(kind, input, dense(next_virtual(), 1));
  }

  Node reduce(cudnnReduceTensorOp_t kind, const Node& input, const Node& result) {
    Descriptor& settings = graph_.start(CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
    settings.set(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, kind)
        .set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
        .finalize();
    graph_.add_operation(graph_.start(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
                             .link(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, input.part)
                             .link(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, result.part)
                             .link(CUDNN_ATTR_OPERATION_REDUCTION_DESC, settings.get()));
    return result;
  }

  Node transpose(const Node& input, cudnnDataType_t type) {
    const Node result = make(next_virtual(), swapped(input.extents), swapped(input.strides), type);
    graph_.add_operation(graph_.start(CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
                             .link(CUDNN_ATTR_OPERATION_RESHAPE_XDESC, input.part)
                             .link(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, result.part));
    return result;
  }

  Node draw_mask() {
    const Node result = square();
    Descriptor& settings = graph_.start(CUDNN_BACKEND_RNG_DESCRIPTOR);
    settings
        .set(CUDNN_ATTR_RNG_DISTRIBUTION, CUDNN_TYPE_RNG_DISTRIBUTION,
             CUDNN_RNG_DISTRIBUTION_BERNOULLI)
        .set(CUDNN_ATTR_RNG_BERNOULLI_DIST_PROBABILITY, CUDNN_TYPE_DOUBLE,
             1.0 - static_cast<double>(problem_.dropout))
        .finalize();
    Part seed = scalar(Role::seed, CUDNN_DATA_INT64).part;
    Part offset = scalar(Role::offset, CUDNN_DATA_INT64).part;
    graph_.add_operation(graph_.start(CUDNN_BACKEND_OPERATION_RNG_DESCRIPTOR)
                             .link(CUDNN_ATTR_OPERATION_RNG_YDESC, result.part)
                             .link(CUDNN_ATTR_OPERATION_RNG_DESC, settings.get())
                             .link(CUDNN_ATTR_OPERATION_RNG_SEED, seed)
                             .link(CUDNN_ATTR_OPERATION_RNG_OFFSET_DESC, offset));
    return result;
  }

  Graph& graph_;
  const Problem& problem_;
  cudnnDataType_t real_;
  int virtual_id_ = static_cast<int>(Role::intermediate);
  Node queries_;
  Node keys_;  // transposed
  Node output_, log_sums_, scale_;
  Node mask_, boost_;  // only with dropout
};

void Graph::add_attention(const Problem& problem) {
  Attention attention(*this, problem);
  if (problem.pass == Pass::forward) {
    attention.add_forward();
  } else {
    attention.add_backward();
  }
}

}  // namespace millrace::cuda::cudnn
