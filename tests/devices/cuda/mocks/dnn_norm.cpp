// Batch norm for training, and its gradient.

#include <cmath>

#include "mocks/dnn_graph.hpp"

namespace millrace::mocks::dnn {
namespace {

/// Reads an operation's tensors, and notes whether an engine takes them.
class Operands {
 public:
  Operands(const Call& call, const Descriptor& operation, Name mode, Name x)
      : call_(call), operation_(operation), x_(Tensor::from(call, operation.child(x))) {
    if (operation.value<cudnnBackendNormMode_t>(mode) != CUDNN_BATCH_NORM || x_.sizes.size() != 4) {
      call.breach("only batch norm over four dimensions has a mock");
    }
    supported_ = x_.is_real() && x_.is_channels_last() && x_.sizes[1] * x_.bits() % 128 == 0;
  }

  const Tensor& x() const { return x_; }
  bool supported() const { return supported_; }

  /// `may_be_wide` allows f32 in place of the input's type, if the tensor is virtual.
  Tensor image(Name name, bool may_be_wide = false) {
    Tensor tensor = Tensor::from(call_, operation_.child(name));
    if (tensor.sizes != x_.sizes) call_.breach("a tensor's dimensions differ from the input's");
    const bool wide = may_be_wide && tensor.is_virtual && tensor.type == CUDNN_DATA_FLOAT;
    supported_ = supported_ && tensor.is_channels_last() && (wide || tensor.type == x_.type);
    return tensor;
  }

  Tensor by_channel(Name name) {
    Tensor tensor = Tensor::from(call_, operation_.child(name));
    if (tensor.sizes != Integers{1, x_.sizes[1], 1, 1}) {
      call_.breach("parameters and statistics have the dimensions [1, channels, 1, 1]");
    }
    supported_ = supported_ && tensor.type == CUDNN_DATA_FLOAT && tensor.strides[1] == 1;
    return tensor;
  }

 private:
  const Call& call_;
  const Descriptor& operation_;
  Tensor x_;
  bool supported_ = false;
};

/// Where channel 0 is in the `Values` of `x`. Each further channel is `plane` later.
struct Places {
  explicit Places(const Tensor& x)
      : channels(x.sizes[1]),
        plane(x.sizes[2] * x.sizes[3]),
        first(offsets({x.sizes[0], plane}, {channels * plane, 1})),
        count(static_cast<double>(first.size())) {}

  std::int64_t channels, plane;
  Integers first;
  double count;
};

std::vector<Values> normalize(const Tensor& shape, const Inputs& inputs) {
  const Places places(shape);
  Values result(inputs[0]->size());
  Values means;
  Values inverses;
  for (std::int64_t channel = 0; channel < places.channels; ++channel) {
    const float* x = &(*inputs[0])[channel * places.plane];
    double sum = 0;
    for (const std::int64_t at : places.first) sum += x[at];
    const double mean = sum / places.count;
    double squares = 0;
    for (const std::int64_t at : places.first) squares += (x[at] - mean) * (x[at] - mean);
    const double inverse = 1 / std::sqrt((squares / places.count) + inputs[3]->front());
    for (const std::int64_t at : places.first) {
      result[(channel * places.plane) + at] =
          ((x[at] - mean) * inverse * (*inputs[1])[channel]) + (*inputs[2])[channel];
    }
    means.push_back(mean);
    inverses.push_back(inverse);
  }
  return {result, means, inverses};
}

std::vector<Values> differentiate(const Tensor& shape, const Inputs& inputs) {
  const Places places(shape);
  Values result(inputs[0]->size());
  Values scale_gradient;
  Values bias_gradient;
  for (std::int64_t channel = 0; channel < places.channels; ++channel) {
    const float* x = &(*inputs[0])[channel * places.plane];
    const float* dy = &(*inputs[1])[channel * places.plane];
    const double mean = (*inputs[3])[channel];
    const double inverse = (*inputs[4])[channel];
    double sum = 0;
    double weighted = 0;
    for (const std::int64_t at : places.first) {
      sum += dy[at];
      weighted += dy[at] * (x[at] - mean) * inverse;
    }
    for (const std::int64_t at : places.first) {
      const double shared = (sum + ((x[at] - mean) * inverse * weighted)) / places.count;
      result[(channel * places.plane) + at] = (dy[at] - shared) * inverse * (*inputs[2])[channel];
    }
    scale_gradient.push_back(weighted);
    bias_gradient.push_back(sum);
  }
  return {result, scale_gradient, bias_gradient};
}

}  // namespace

Node norm_node(const Call& call, const Descriptor& operation) {
  Operands operands(call, operation, CUDNN_ATTR_OPERATION_NORM_FWD_MODE,
                    CUDNN_ATTR_OPERATION_NORM_FWD_XDESC);
  const auto epsilon =
      Tensor::from(call, operation.child(CUDNN_ATTR_OPERATION_NORM_FWD_EPSILON_DESC));
  if (!epsilon.by_value) call.breach("epsilon must be passed by value");
  const auto phase =
      operation.value<cudnnBackendNormFwdPhase_t>(CUDNN_ATTR_OPERATION_NORM_FWD_PHASE);
  return {"norm",
          {operands.x(), operands.by_channel(CUDNN_ATTR_OPERATION_NORM_FWD_SCALE_DESC),
           operands.by_channel(CUDNN_ATTR_OPERATION_NORM_FWD_BIAS_DESC), epsilon},
          {operands.image(CUDNN_ATTR_OPERATION_NORM_FWD_YDESC, true),
           operands.by_channel(CUDNN_ATTR_OPERATION_NORM_FWD_MEAN_DESC),
           operands.by_channel(CUDNN_ATTR_OPERATION_NORM_FWD_INV_VARIANCE_DESC)},
          operands.supported() && phase == CUDNN_NORM_FWD_TRAINING,
          [x = operands.x()](const Inputs& inputs, const Arithmetic& /*arithmetic*/) {
            return normalize(x, inputs);
          }};
}

Node norm_gradient_node(const Call& call, const Descriptor& operation) {
  Operands operands(call, operation, CUDNN_ATTR_OPERATION_NORM_BWD_MODE,
                    CUDNN_ATTR_OPERATION_NORM_BWD_XDESC);
  return {"norm_gradient",
          {operands.x(), operands.image(CUDNN_ATTR_OPERATION_NORM_BWD_DYDESC),
           operands.by_channel(CUDNN_ATTR_OPERATION_NORM_BWD_SCALE_DESC),
           operands.by_channel(CUDNN_ATTR_OPERATION_NORM_BWD_MEAN_DESC),
           operands.by_channel(CUDNN_ATTR_OPERATION_NORM_BWD_INV_VARIANCE_DESC)},
          {operands.image(CUDNN_ATTR_OPERATION_NORM_BWD_DXDESC),
           operands.by_channel(CUDNN_ATTR_OPERATION_NORM_BWD_DSCALE_DESC),
           operands.by_channel(CUDNN_ATTR_OPERATION_NORM_BWD_DBIAS_DESC)},
          operands.supported(),
          [x = operands.x()](const Inputs& inputs, const Arithmetic& /*arithmetic*/) {
            return differentiate(x, inputs);
          }};
}

}  // namespace millrace::mocks::dnn
