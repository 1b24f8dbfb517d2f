#include <algorithm>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/devices/image_ops.hpp>

namespace millrace::ops {

std::string to_string(const Window& window) {
  std::string text = fmt::format("{}x{} with stride {} and padding {}", window.height, window.width,
                                 window.stride, window.padding);
  if (window.dilation != 1) text += fmt::format(", dilated by {}", window.dilation);
  if (window.groups != 1) text += fmt::format(", in {} groups", window.groups);
  return text;
}

Shape Window::over(const Shape& input, std::int64_t channels) const {
  // The places at which it fits along an axis, with a stride of 1.
  const auto places = [&](int axis, std::int64_t taps) {
    return input[axis] + (2 * std::int64_t{padding}) - ((taps - 1) * dilation);
  };
  if (input.rank() != 4 || std::min({height, width, stride, dilation, groups}) < 1 || padding < 0 ||
      places(1, height) < 1 || places(2, width) < 1) {
    throw Error("a window of " + to_string(*this) + " does not fit images of " + to_string(input));
  }
  return {input[0], ((places(1, height) - 1) / stride) + 1, ((places(2, width) - 1) / stride) + 1,
          channels};
}

}  // namespace millrace::ops
