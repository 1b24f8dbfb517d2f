// Max and average pooling, and their gradients. An index is a row-major place in the window.

#include <cmath>
#include <limits>

#include "mocks/dnn_graph.hpp"
#include "mocks/dnn_window.hpp"

namespace millrace::mocks::dnn {
namespace {

struct Pooling {
  /// Visits each element of `y`, with where its channel starts in `x` and its window's sources.
  template <class Visit>
  void for_each_window(Visit visit) const {
    const Integers sources = window.sources(x, y);
    const std::int64_t pixels = y.sizes[2] * y.sizes[3];
    for (std::int64_t at = 0, end = y.elements(); at < end; ++at) {
      visit(at, at / pixels * x.sizes[2] * x.sizes[3], &sources[at % pixels * window.taps()]);
    }
  }

  std::vector<Values> pool(const Values& input) const {
    Values result(y.elements(), takes_maximum ? -std::numeric_limits<float>::infinity() : 0);
    Values indices(result.size());
    for_each_window([&](std::int64_t at, std::int64_t plane, const std::int64_t* sources) {
      for (std::int64_t tap = 0; tap < window.taps(); ++tap) {
        if (sources[tap] < 0) continue;
        const float value = input[plane + sources[tap]];
        if (!takes_maximum) {
          result[at] += value;
        } else if (value > result[at] || (propagates_nan && std::isnan(value))) {
          result[at] = value;
          indices[at] = tap;
        }
      }
      if (!takes_maximum) result[at] /= window.taps();
    });
    return {result, indices};
  }

  std::vector<Values> spread(const Inputs& inputs) const {
    Values result(x.elements());
    for_each_window([&](std::int64_t at, std::int64_t plane, const std::int64_t* sources) {
      const float gradient = (*inputs[0])[at];
      for (std::int64_t tap = 0; tap < window.taps(); ++tap) {
        if (sources[tap] < 0 || (takes_maximum && (*inputs[1])[at] != tap)) continue;
        result[plane + sources[tap]] += takes_maximum ? gradient : gradient / window.taps();
      }
    });
    return {result};
  }

  std::vector<Values> operator()(const Inputs& inputs, const Arithmetic& /*arithmetic*/) const {
    return forward ? pool(*inputs[0]) : spread(inputs);
  }

  Tensor x, y;
  Window window;
  bool forward, takes_maximum, propagates_nan;
};

Window window_of(const Call& call, const Descriptor& settings) {
  if (settings.value<std::int64_t>(CUDNN_ATTR_RESAMPLE_SPATIAL_DIMS) != 2) {
    call.breach("only two spatial dimensions have a mock");
  }
  const auto whole = [&](Name name) {
    if (settings.attributes.at(name).type == CUDNN_TYPE_INT64)
      return settings.list<std::int64_t>(name);
    Integers values;
    for (const auto& [numerator, denominator] : settings.list<cudnnFraction_t>(name)) {
      if (denominator != 1) call.breach("pooling takes whole numbers, as fractions over 1");
      values.push_back(numerator);
    }
    return values;
  };
  return {whole(CUDNN_ATTR_RESAMPLE_WINDOW_DIMS),
          whole(CUDNN_ATTR_RESAMPLE_STRIDES),
          {1, 1},
          whole(CUDNN_ATTR_RESAMPLE_PRE_PADDINGS),
          whole(CUDNN_ATTR_RESAMPLE_POST_PADDINGS)};
}

struct Names {
  Name x, y, index, alpha, beta, settings;
};

constexpr Names forward_names{
    CUDNN_ATTR_OPERATION_RESAMPLE_FWD_XDESC,   CUDNN_ATTR_OPERATION_RESAMPLE_FWD_YDESC,
    CUDNN_ATTR_OPERATION_RESAMPLE_FWD_IDXDESC, CUDNN_ATTR_OPERATION_RESAMPLE_FWD_ALPHA,
    CUDNN_ATTR_OPERATION_RESAMPLE_FWD_BETA,    CUDNN_ATTR_OPERATION_RESAMPLE_FWD_DESC};
constexpr Names backward_names{
    CUDNN_ATTR_OPERATION_RESAMPLE_BWD_DXDESC,  CUDNN_ATTR_OPERATION_RESAMPLE_BWD_DYDESC,
    CUDNN_ATTR_OPERATION_RESAMPLE_BWD_IDXDESC, CUDNN_ATTR_OPERATION_RESAMPLE_BWD_ALPHA,
    CUDNN_ATTR_OPERATION_RESAMPLE_BWD_BETA,    CUDNN_ATTR_OPERATION_RESAMPLE_BWD_DESC};

}  // namespace

Node resample_node(const Call& call, const Descriptor& operation) {
  const bool forward = operation.kind == CUDNN_BACKEND_OPERATION_RESAMPLE_FWD_DESCRIPTOR;
  const Names& names = forward ? forward_names : backward_names;
  const Descriptor& settings = operation.child(names.settings);
  const auto mode = settings.value<cudnnResampleMode_t>(CUDNN_ATTR_RESAMPLE_MODE);
  const bool maximum = mode == CUDNN_RESAMPLE_MAXPOOL;
  if (!maximum && mode != CUDNN_RESAMPLE_AVGPOOL_INCLUDE_PADDING) {
    call.breach("resample mode " + std::to_string(mode) + " has no mock");
  }
  const Tensor x = Tensor::from(call, operation.child(names.x));
  const Tensor y = Tensor::from(call, operation.child(names.y));
  const Window window = window_of(call, settings);
  window.check(call, x, y);
  if (x.sizes[1] != y.sizes[1]) call.breach("the numbers of channels differ");

  const auto padding = settings.value(CUDNN_ATTR_RESAMPLE_PADDING_MODE, CUDNN_ZERO_PAD);
  const auto nan = settings.value(CUDNN_ATTR_RESAMPLE_NAN_PROPAGATION, CUDNN_NOT_PROPAGATE_NAN);
  Node node{
      forward ? "pool" : "pool_gradient",
      {forward ? x : y},
      {forward ? y : x},
      x.is_real() && y.type == x.type && x.is_channels_last() && y.is_channels_last() &&
          settings.value<cudnnDataType_t>(CUDNN_ATTR_RESAMPLE_COMP_TYPE) == CUDNN_DATA_FLOAT &&
          padding == (maximum ? CUDNN_NEG_INF_PAD : CUDNN_ZERO_PAD) &&
          operation.factor(names.alpha, 1) == 1 && operation.factor(names.beta, 0) == 0,
      Pooling{x, y, window, forward, maximum, nan == CUDNN_PROPAGATE_NAN}};
  if (operation.has(names.index)) {
    const Tensor index = Tensor::from(call, operation.child(names.index));
    if (!maximum || index.sizes != y.sizes || index.type != CUDNN_DATA_INT8 ||
        window.taps() > 128) {
      call.breach("indices are for max pooling, INT8, shaped like its result, and below 128");
    }
    node.supported = node.supported && index.is_channels_last();
    (forward ? node.outputs : node.inputs).push_back(index);
  } else if (maximum && !forward) {
    call.breach("the gradient of max pooling needs the indices");
  }
  return node;
}

}  // namespace millrace::mocks::dnn
