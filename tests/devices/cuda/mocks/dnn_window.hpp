#pragma once

#include <algorithm>

#include "mocks/dnn_tensor.hpp"

namespace millrace::mocks::dnn {

/// What slides over the height and width in a convolution. Each member has two values.
struct Window {
  /// A breach unless the window makes sense, and `output` has exactly the size that follows.
  void check(const Call& call, const Tensor& input, const Tensor& output) const {
    if (input.sizes.size() != 4 || output.sizes.size() != 4) {
      call.breach("only images of four dimensions have a mock");
    }
    for (const Integers* values : {&sizes, &strides, &dilations, &before, &after}) {
      if (values->size() != 2) call.breach("a window needs one value for each spatial dimension");
    }
    if (input.sizes[0] != output.sizes[0]) call.breach("the numbers of samples differ");
    for (const int axis : {0, 1}) {
      if (std::min({sizes[axis], strides[axis], dilations[axis]}) < 1 ||
          std::min(before[axis], after[axis]) < 0) {
        call.breach("a window's size, stride, dilation or padding is too small");
      }
      const std::int64_t slack = input.sizes[2 + axis] + before[axis] + after[axis] -
                                 (((sizes[axis] - 1) * dilations[axis]) + 1);
      if (slack < 0 || output.sizes[2 + axis] != (slack / strides[axis]) + 1) {
        call.breach("the output's height or width does not follow from the input's");
      }
    }
  }

  std::int64_t taps() const { return sizes[0] * sizes[1]; }

  /// For each output pixel and then each place in the window, the input pixel; -1 in the padding.
  Integers sources(const Tensor& input, const Tensor& output) const {
    Integers result;
    for (std::int64_t pixel = 0; pixel < output.sizes[2] * output.sizes[3]; ++pixel) {
      for (std::int64_t tap = 0; tap < taps(); ++tap) {
        const std::int64_t row =
            (pixel / output.sizes[3] * strides[0]) + (tap / sizes[1] * dilations[0]) - before[0];
        const std::int64_t column =
            (pixel % output.sizes[3] * strides[1]) + (tap % sizes[1] * dilations[1]) - before[1];
        const bool inside =
            row >= 0 && row < input.sizes[2] && column >= 0 && column < input.sizes[3];
        result.push_back(inside ? (row * input.sizes[3]) + column : -1);
      }
    }
    return result;
  }

  Integers sizes, strides, dilations, before, after;
};

}  // namespace millrace::mocks::dnn
