#include "mocks/dnn_rules.hpp"

#include <algorithm>

namespace millrace::mocks::dnn {
namespace {

// OWNER is a pair: the descriptor's kind, and how its attributes' names begin.
#define RULE(kind, prefix, name, type, need, many, child)                               \
  Rule {                                                                                \
    CUDNN_BACKEND_##kind##_DESCRIPTOR, CUDNN_ATTR_##prefix##_##name, #prefix "_" #name, \
        CUDNN_TYPE_##type, Need::need, many, child                                      \
  }
#define EXPAND(...) RULE(__VA_ARGS__)
#define VALUE(name, type, need) EXPAND(OWNER, name, type, need, false, 0)
#define LIST(name, type, need) EXPAND(OWNER, name, type, need, true, 0)
#define CHILD(name, kind, need) \
  EXPAND(OWNER, name, BACKEND_DESCRIPTOR, need, false, CUDNN_BACKEND_##kind##_DESCRIPTOR)
#define CHILDREN(name, kind, need) EXPAND(OWNER, name, BACKEND_DESCRIPTOR, need, true, kind)
#define OPERAND(name) CHILD(name, TENSOR, required)
#define FACTORS VALUE(ALPHA, FLOAT, required), VALUE(BETA, FLOAT, required)

// clang-format off
constexpr Rule table[] = {
#define OWNER TENSOR, TENSOR
    VALUE(UNIQUE_ID, INT64, required), VALUE(DATA_TYPE, DATA_TYPE, required),
    VALUE(BYTE_ALIGNMENT, INT64, required),
    LIST(DIMENSIONS, INT64, required), LIST(STRIDES, INT64, required),
    VALUE(IS_VIRTUAL, BOOLEAN, optional), VALUE(IS_BY_VALUE, BOOLEAN, optional),
#undef OWNER
#define OWNER CONVOLUTION, CONVOLUTION
    VALUE(COMP_TYPE, DATA_TYPE, required), VALUE(CONV_MODE, CONVOLUTION_MODE, required),
    VALUE(SPATIAL_DIMS, INT64, required),
    LIST(DILATIONS, INT64, required), LIST(FILTER_STRIDES, INT64, required),
    LIST(PRE_PADDINGS, INT64, required), LIST(POST_PADDINGS, INT64, required),
#undef OWNER
#define OWNER OPERATION_CONVOLUTION_FORWARD, OPERATION_CONVOLUTION_FORWARD
    CHILD(CONV_DESC, CONVOLUTION, required), OPERAND(X), OPERAND(W), OPERAND(Y), FACTORS,
#undef OWNER
#define OWNER OPERATION_CONVOLUTION_BACKWARD_DATA, OPERATION_CONVOLUTION_BWD_DATA
    CHILD(CONV_DESC, CONVOLUTION, required), OPERAND(DX), OPERAND(W), OPERAND(DY), FACTORS,
#undef OWNER
#define OWNER OPERATION_CONVOLUTION_BACKWARD_FILTER, OPERATION_CONVOLUTION_BWD_FILTER
    CHILD(CONV_DESC, CONVOLUTION, required), OPERAND(X), OPERAND(DW), OPERAND(DY), FACTORS,
#undef OWNER
#define OWNER POINTWISE, POINTWISE
    VALUE(MODE, POINTWISE_MODE, required), VALUE(MATH_PREC, DATA_TYPE, required),
    VALUE(AXIS, INT64, optional),
#undef OWNER
#define OWNER OPERATION_POINTWISE, OPERATION_POINTWISE
    CHILD(PW_DESCRIPTOR, POINTWISE, required),
    OPERAND(XDESC), CHILD(BDESC, TENSOR, optional), CHILD(TDESC, TENSOR, optional), OPERAND(YDESC),
#undef OWNER
#define OWNER MATMUL, MATMUL
    VALUE(COMP_TYPE, DATA_TYPE, required),
#undef OWNER
#define OWNER OPERATION_MATMUL, OPERATION_MATMUL
    CHILD(DESC, MATMUL, required), OPERAND(ADESC), OPERAND(BDESC), OPERAND(CDESC),
#undef OWNER
#define OWNER REDUCTION, REDUCTION
    VALUE(OPERATOR, REDUCTION_OPERATOR_TYPE, required), VALUE(COMP_TYPE, DATA_TYPE, required),
#undef OWNER
#define OWNER OPERATION_REDUCTION, OPERATION_REDUCTION
    CHILD(DESC, REDUCTION, required), OPERAND(XDESC), OPERAND(YDESC),
#undef OWNER
#define OWNER OPERATION_RESHAPE, OPERATION_RESHAPE
    OPERAND(XDESC), OPERAND(YDESC),
#undef OWNER
#define OWNER RNG, RNG
    VALUE(DISTRIBUTION, RNG_DISTRIBUTION, required),
    VALUE(BERNOULLI_DIST_PROBABILITY, DOUBLE, required),
#undef OWNER
#define OWNER OPERATION_RNG, OPERATION_RNG
    CHILD(DESC, RNG, required), OPERAND(SEED), OPERAND(OFFSET_DESC), OPERAND(YDESC),
#undef OWNER
#define OWNER OPERATIONGRAPH, OPERATIONGRAPH
    CHILDREN(OPS, any_operation, required), VALUE(HANDLE, HANDLE, optional),
#undef OWNER
#define OWNER ENGINEHEUR, ENGINEHEUR
    CHILD(OPERATION_GRAPH, OPERATIONGRAPH, required), VALUE(MODE, HEUR_MODE, required),
    CHILDREN(RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, read_only),
#undef OWNER
#define OWNER ENGINECFG, ENGINECFG
    CHILD(ENGINE, ENGINE, read_only), VALUE(WORKSPACE_SIZE, INT64, read_only),
#undef OWNER
#define OWNER ENGINE, ENGINE
    VALUE(GLOBAL_INDEX, INT64, read_only),
    LIST(NUMERICAL_NOTE, NUMERICAL_NOTE, read_only), LIST(BEHAVIOR_NOTE, BEHAVIOR_NOTE, read_only),
#undef OWNER
#define OWNER EXECUTION_PLAN, EXECUTION_PLAN
    // One of the first two is required.
    CHILD(ENGINE_CONFIG, ENGINECFG, optional), LIST(JSON_REPRESENTATION, CHAR, optional),
    VALUE(HANDLE, HANDLE, optional),
    VALUE(WORKSPACE_SIZE, INT64, read_only),
#undef OWNER
#define OWNER VARIANT_PACK, VARIANT_PACK
    LIST(UNIQUE_IDS, INT64, required), LIST(DATA_POINTERS, VOID_PTR, required),
    VALUE(WORKSPACE, VOID_PTR, required),
#undef OWNER
};
// clang-format on

}  // namespace

std::span<const Rule> rules() {
  return table;
}

const Rule& rule_for(const Call& call, const Descriptor& owner, Name name,
                     cudnnBackendAttributeType_t type) {
  const auto* rule = std::ranges::find(table, name, &Rule::name);
  if (rule == std::end(table)) call.breach("attribute " + std::to_string(name) + " has no mock");
  const std::string text = rule->text;
  if (rule->owner != owner.kind) call.breach(text + " belongs to another kind of descriptor");
  const bool stands_in = rule->type == CUDNN_TYPE_FLOAT && type == CUDNN_TYPE_DOUBLE;
  if (type != rule->type && !stands_in) call.breach(text + " has another type");
  return *rule;
}

std::size_t bytes_of(cudnnBackendAttributeType_t type) {
  switch (type) {
    case CUDNN_TYPE_CHAR:
    case CUDNN_TYPE_BOOLEAN:
      return sizeof(bool);
    case CUDNN_TYPE_INT64:
    case CUDNN_TYPE_DOUBLE:
    case CUDNN_TYPE_HANDLE:
    case CUDNN_TYPE_VOID_PTR:
      return 8;
    default:
      return 4;
  }
}

}  // namespace millrace::mocks::dnn
