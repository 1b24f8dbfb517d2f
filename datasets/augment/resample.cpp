#include <vector>

#include <millrace/datasets/augment/loops.hpp>
#include <millrace/datasets/augment/resample.hpp>

namespace millrace::detail {
namespace {

Image mix(Pixels source, const std::vector<Taps>& rows, const std::vector<Taps>& columns) {
  Image widened;
  if (source.width * source.channels < loops::least_row_bytes) {
    widened = cut(source, {.height = source.height, .width = loops::least_row_bytes});
    source = {widened.pixels.data(), widened.height, widened.width, widened.channels,
              widened.width * widened.channels};
  }
  Image result = black_image(rows.size(), columns.size(), source.channels);
  loops::resample(source, rows, columns, result.pixels.data());
  scratch(0);  // or each thread would keep what a huge image took
  return result;
}

/// The order matters, since each pass rounds to bytes.
bool mixes_rows_first(Size from, Size to, Kernel kernel) {
  const std::int64_t lost_rows = from.height - to.height;
  if (lost_rows <= 0 || kernel.arithmetic == Arithmetic::tensor) return false;
  if (kernel.arithmetic == Arithmetic::pillow) return from.height > std::int64_t{100} * from.width;
  return lost_rows > std::int64_t{2} * (from.width - to.width);
}

}  // namespace

Box Resampling::needed() const {
  if (from == to) return window;
  const Filter down(from.height, to.height, kernel);
  const Filter across(from.width, to.width, kernel);
  const int top = down.begin(window.top);
  const int left = across.begin(window.left);
  return {.top = top,
          .left = left,
          .height = down.end(window.top + window.height - 1) - top,
          .width = across.end(window.left + window.width - 1) - left};
}

Image Resampling::apply(const Pixels& source) const {
  if (from == to) return cut(source, {.height = source.height, .width = source.width});
  Filter down(from.height, to.height, kernel);
  Filter across(from.width, to.width, kernel);
  const auto rows = down.taps(window.top, window.height);
  const auto columns = across.taps(window.left, window.width);
  if (!mixes_rows_first(from, to, kernel)) return mix(source, rows, columns);
  const Image shrunk = mix(source, rows, Filter(source.width, source.width).taps(0, source.width));
  return mix(pixels_of(shrunk, "resize"),
             Filter(shrunk.height, shrunk.height).taps(0, shrunk.height), columns);
}

Image resized(const Pixels& source, Size size, Kernel kernel) {
  const Resampling whole{.from = {source.height, source.width}, .to = size, .kernel = kernel};
  return whole.apply(source.part(whole.needed()));
}

}  // namespace millrace::detail
