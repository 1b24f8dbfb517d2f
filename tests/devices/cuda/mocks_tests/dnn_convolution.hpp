#pragma once

#include <functional>

#include "mocks_tests/dnn_rig.hpp"

namespace millrace::testing {

/// Until a test changes it:  [1 2 3]   [1  0]   [-4 -4]
///                           [4 5 6] * [0 -1] = [-4 -4]
///                           [7 8 9]
struct Convolution : Library {
  Descriptor settings() const {
    return Draft(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
        .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
        .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, mode)
        .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {2})
        .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, {1, 1})
        .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, strides)
        .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, padding)
        .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, padding)
        .done();
  }

#define OPERATION(kind, prefix, x_name, w_name, y_name)                                \
  Draft(CUDNN_BACKEND_OPERATION_CONVOLUTION_##kind##_DESCRIPTOR)                       \
      .link(CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_CONV_DESC, settings())         \
      .link(CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_##x_name, x.done())            \
      .link(CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_##w_name, w.done())            \
      .link(CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_##y_name, y.done())            \
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_ALPHA, CUDNN_TYPE_FLOAT, alpha) \
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_BETA, CUDNN_TYPE_DOUBLE, beta)  \
      .done()
  Descriptor forward() const { return OPERATION(FORWARD, FORWARD, X, W, Y); }
  Descriptor data_gradient() const { return OPERATION(BACKWARD_DATA, BWD_DATA, DX, W, DY); }
  Descriptor filter_gradient() const { return OPERATION(BACKWARD_FILTER, BWD_FILTER, X, DW, DY); }

  cudnnStatus_t start() {
    if (plan == nullptr) choose({forward()});
    return execute({x.id, w.id, y.id}, {input, filter, output});
  }

  /// Makes it the sum of `count` products.
  void make_dot_product(std::int64_t count, cudnnDataType_t type = CUDNN_DATA_FLOAT) {
    x = {1, {1, count, 1, 1}, type};
    w = {2, {1, count, 1, 1}, type};
    y = {3, {1, 1, 1, 1}, type};
  }

  float first_result(unsigned notes) {
    choose({forward()}, notes);
    start();
    return download(stream, output, 1)[0];
  }

  Tensor x{1, {1, 1, 3, 3}}, w{2, {1, 1, 2, 2}}, y{3, {1, 1, 2, 2}};
  Integers strides{1, 1}, padding{0, 0};
  cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
  float alpha = 1;
  double beta = 0;
  float* input = floats({1, 2, 3, 4, 5, 6, 7, 8, 9});
  float* filter = floats({1, 0, 0, -1});
  float* output = on_device(4);
};

using Scene = std::function<void(Convolution&)>;

inline std::function<void()> staged(const Scene& scene) {
  return [scene] {
    Convolution convolution;
    scene(convolution);
  };
}

}  // namespace millrace::testing
