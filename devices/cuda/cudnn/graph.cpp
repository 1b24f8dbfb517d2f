#include <millrace/devices/cuda/cudnn/deprecated.hpp>
#include <millrace/devices/cuda/cudnn/graph.hpp>

namespace millrace::cuda::cudnn {
namespace {

cudnnDataType_t cudnn_type(const Problem& problem) {
  if (problem.type == DType::f32) return CUDNN_DATA_FLOAT;
  return problem.type == DType::f16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
}

/// cuDNN has other names for the same things in each pass.
struct ConvolutionNames {
  cudnnBackendDescriptorType_t operation;
  Descriptor::Name input, weight, output, settings, alpha, beta;
};

constexpr std::array<ConvolutionNames, 3> convolution_names{{
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
}};

}  // namespace

Graph::Graph(const Problem& problem, cudnnHandle_t library) {
  if (problem.layer == Layer::convolution) {
    add_convolution(problem);
  } else {
    add_attention(problem);
  }
  Descriptor& graph = start(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, operations_.size(),
            static_cast<const void*>(operations_.data()));
  if (library != nullptr) graph.set(deprecated::graph_handle, CUDNN_TYPE_HANDLE, library);
  graph.finalize();
}

void Graph::add_convolution(const Problem& problem) {
  // cuDNN infers the groups from the weight's channels.
  const ops::Window& window = problem.window;
  Descriptor& settings = start(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  settings.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {2})
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, {window.padding, window.padding})
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, {window.padding, window.padding})
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, {window.dilation, window.dilation})
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, {window.stride, window.stride})
      .finalize();

  const ConvolutionNames& names = convolution_names.at(static_cast<std::size_t>(problem.pass));
  const cudnnDataType_t type = cudnn_type(problem);
  add_operation(start(names.operation)
                    .link(names.input, tensor(Role::input, problem.input(), type))
                    .link(names.weight, tensor(Role::weight, problem.weight(), type))
                    .link(names.output, tensor(Role::output, problem.output(), type))
                    .link(names.settings, settings.get())
                    .set(names.alpha, CUDNN_TYPE_FLOAT, 1.0F)
                    .set(names.beta, CUDNN_TYPE_FLOAT, problem.adds ? 1.0F : 0.0F));
}

Graph::Part Graph::add_pointwise(cudnnPointwiseMode_t mode, Part left, Part right, Part result,
                                 Part condition, std::int64_t axis) {
  Descriptor& settings = start(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
  settings.set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
      .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE,
           mode == CUDNN_POINTWISE_CMP_GE ? CUDNN_DATA_BOOLEAN : CUDNN_DATA_FLOAT);
  if (axis >= 0) settings.set(CUDNN_ATTR_POINTWISE_AXIS, {axis});
  settings.finalize();
  add_operation(start(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
                    .link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, settings.get())
                    .link(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, left)
                    .link(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, right)
                    .link(CUDNN_ATTR_OPERATION_POINTWISE_TDESC, condition)
                    .link(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result));
  return result;
}

void Graph::add_operation(Descriptor& operation) {
  operation.finalize();
  operations_.push_back(operation.get());
}

Graph::Part Graph::tensor(Role role, const Shape& shape, cudnnDataType_t type) {
  const std::int64_t row = shape[2] * shape[3];
  return tensor(role, {shape[0], shape[3], shape[1], shape[2]}, {shape[1] * row, 1, row, shape[3]},
                type);
}

Graph::Part Graph::tensor(Role role, const Axes& extents, const Axes& strides,
                          cudnnDataType_t type) {
  Descriptor& made = start(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  made.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, extents.size(), extents.data())
      .set(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, strides.size(), strides.data())
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, {static_cast<std::int64_t>(role)})
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {alignment})
      .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN,
           role >= Role::score_scale && role < Role::intermediate)
      .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, role >= Role::intermediate)
      .finalize();
  return made.get();
}

Descriptor& Graph::start(cudnnBackendDescriptorType_t type) {
  return parts_.emplace_back(type);
}

}  // namespace millrace::cuda::cudnn
