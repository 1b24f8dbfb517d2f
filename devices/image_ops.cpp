#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/devices/image_ops.hpp>

namespace millrace::ops {

std::string to_string(const Window& window) {
  return fmt::format("{}x{} with stride {} and padding {}", window.height, window.width,
                     window.stride, window.padding);
}

Shape Window::over(const Shape& input, std::int64_t channels) const {
  const std::int64_t margin = 2 * std::int64_t{padding};
  if (input.rank() != 4 || height < 1 || width < 1 || stride < 1 || padding < 0 ||
      input[1] + margin < height || input[2] + margin < width) {
    throw Error("a window of " + to_string(*this) + " does not fit images of " + to_string(input));
  }
  return {input[0], ((input[1] + margin - height) / stride) + 1,
          ((input[2] + margin - width) / stride) + 1, channels};
}

}  // namespace millrace::ops
