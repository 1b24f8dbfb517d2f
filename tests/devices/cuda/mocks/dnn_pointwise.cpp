#include <algorithm>
#include <cmath>

#include "mocks/dnn_graph.hpp"

namespace millrace::mocks::dnn {
namespace {

struct Function {
  cudnnPointwiseMode_t mode;
  const char* name;
  std::size_t inputs;
  float (*apply)(float x, float b, float t);
  bool compares = false;
};

#define OF(expression)                                                               \
  []([[maybe_unused]] float x, [[maybe_unused]] float b, [[maybe_unused]] float t) { \
    return static_cast<float>(expression);                                           \
  }

constexpr Function functions[] = {
    {CUDNN_POINTWISE_ADD, "add", 2, OF(x + b)},
    {CUDNN_POINTWISE_SUB, "subtract", 2, OF(x - b)},
    {CUDNN_POINTWISE_MUL, "multiply", 2, OF((x * b))},
    {CUDNN_POINTWISE_DIV, "divide", 2, OF(x / b)},
    {CUDNN_POINTWISE_EXP, "exp", 1, OF(std::exp(x))},
    {CUDNN_POINTWISE_LOG, "log", 1, OF(std::log(x))},
    {CUDNN_POINTWISE_IDENTITY, "identity", 1, OF(x)},
    {CUDNN_POINTWISE_CMP_GE, "at_least", 2, OF(x >= b), true},
    {CUDNN_POINTWISE_CMP_LE, "at_most", 2, OF(x <= b), true},
    {CUDNN_POINTWISE_BINARY_SELECT, "select", 3, OF(t != 0 ? x : b)},
    {CUDNN_POINTWISE_GEN_INDEX, "index", 1, nullptr},
};

#undef OF

Node index_node(const Call& call, const Descriptor& settings, const Tensor& x, const Tensor& y) {
  const auto axis = settings.value<std::int64_t>(CUDNN_ATTR_POINTWISE_AXIS, -1);
  if (axis < 0 || axis >= std::ssize(y.sizes))
    call.breach("an index needs one of its input's axes");
  Integers steps(y.sizes.size());
  steps[axis] = 1;
  const auto compute = [steps, sizes = y.sizes](const Inputs& /*inputs*/,
                                                const Arithmetic& /*arithmetic*/) {
    const Integers indices = offsets(sizes, steps);
    return std::vector<Values>(1, Values(indices.begin(), indices.end()));
  };
  const auto precision = settings.value<cudnnDataType_t>(CUDNN_ATTR_POINTWISE_MATH_PREC);
  const bool supported =
      y.type == CUDNN_DATA_INT32 && (precision == CUDNN_DATA_FLOAT || precision == y.type);
  return {"index", {x}, {y}, supported, compute};
}

}  // namespace

Node pointwise_node(const Call& call, const Descriptor& operation) {
  const Descriptor& settings = operation.child(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
  const auto mode = settings.value<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE);
  const auto* function = std::ranges::find(functions, mode, &Function::mode);
  if (function == std::end(functions)) {
    call.breach("pointwise mode " + std::to_string(mode) + " has no mock");
  }
  const Tensor y = Tensor::from(call, operation.child(CUDNN_ATTR_OPERATION_POINTWISE_YDESC));
  std::vector<Tensor> operands;
  for (std::size_t place = 0; const Name name : {CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                                                 CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                                                 CUDNN_ATTR_OPERATION_POINTWISE_TDESC}) {
    if (operation.has(name) != (place++ < function->inputs)) {
      call.breach("the mode takes another number of inputs");
    }
    if (operation.has(name)) operands.push_back(Tensor::from(call, operation.child(name)));
  }
  if (operands[0].sizes != y.sizes) call.breach("only the second input may be broadcast");
  if (mode == CUDNN_POINTWISE_GEN_INDEX) return index_node(call, settings, operands[0], y);
  const bool selects = mode == CUDNN_POINTWISE_BINARY_SELECT;
  if (selects && (operands[2].sizes != y.sizes || operands[2].type != CUDNN_DATA_BOOLEAN)) {
    call.breach("a selection's third input is a boolean for each element");
  }

  const std::size_t second = operands.size() > 1 ? 1 : 0;
  const auto compute = [function, second, sizes = y.sizes,
                        strides = broadcast(call, operands[second], y)](
                           const Inputs& inputs, const Arithmetic& /*arithmetic*/) {
    std::vector<Values> results(1, *inputs.front());
    const float* b = inputs[second]->data();
    const float* t = inputs.size() == 3 ? inputs[2]->data() : inputs[0]->data();
    for (float* value = results[0].data(); const std::int64_t at : offsets(sizes, strides)) {
      *value = function->apply(*value, b[at], *t);
      ++value;
      ++t;
    }
    return results;
  };
  const auto precision = settings.value<cudnnDataType_t>(CUDNN_ATTR_POINTWISE_MATH_PREC);
  const bool supported =
      (precision == CUDNN_DATA_FLOAT || (function->compares && precision == CUDNN_DATA_BOOLEAN)) &&
      (function->compares ? y.type == CUDNN_DATA_BOOLEAN : y.is_real());
  return {function->name, operands, {y}, supported, compute};
}

}  // namespace millrace::mocks::dnn
