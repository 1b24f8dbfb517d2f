#pragma once

// The form in which a GPU's tensor cores get a convolution.

#include <algorithm>
#include <cstdint>

#include <millrace/devices/image_ops.hpp>

namespace millrace::backend {

/// Unless they are to stay in plain f32, channels are padded to whole 16 bytes. An input with
/// fewer, such as a photograph, is *folded* instead: a pixel then holds the window's width from
/// each of `stride` rows, and the window becomes one column with a stride of 1. Groups stay as
/// they are.
struct GpuConvolution {
  GpuConvolution(const TensorView& images, std::int64_t out, const ops::Window& given, bool tf32,
                 bool may_fold = true)
      : input(images.shape), out_channels(out), window(given) {
    if ((images.type == DType::f32 && !tf32) || given.groups > 1) return;
    const auto multiple = static_cast<std::int64_t>(16 / size_of(images.type));
    const auto whole = [&](std::int64_t count) {
      return (count + multiple - 1) / multiple * multiple;
    };
    out_channels = whole(out);
    if (!may_fold || input[3] >= multiple || given.width == 1 || given.dilation > 1) {
      input = input.with(3, whole(input[3]));
      return;
    }
    const Shape output = given.over(input, out);
    // A single row would get engines that round a gradient's partial sums, so zeros make a second.
    window = {.height = std::max((given.height + given.stride - 1) / given.stride, 2)};
    input = {input[0], output[1] + window.height - 1, output[2],
             given.stride * whole(given.width * input[3])};
  }

  Shape input;
  std::int64_t out_channels;
  ops::Window window;
};

}  // namespace millrace::backend
