#include <algorithm>
#include <cmath>
#include <vector>

#include <millrace/base/error.hpp>
#include <millrace/datasets/augment/loops.hpp>
#include <millrace/datasets/augment/resample.hpp>

namespace millrace::detail {
namespace {

/// Pillow's rounding, which is right for all but negative values.
int nearest(double value) {
  return static_cast<int>(value + 0.5);  // NOLINT(bugprone-incorrect-roundings)
}

/// Keys's cubic convolution kernel with a = -0.5.
double cubic_kernel(double distance) {
  if (distance < 1) return (((1.5 * distance) - 2.5) * distance * distance) + 1;
  return distance < 2 ? (((((distance - 5) * distance) + 8) * distance) - 4) * -0.5 : 0;
}

/// A triangle or cubic filter along one axis, widened when it shrinks. The order of the arithmetic
/// is Pillow's, since it decides how weights are rounded.
class Filter {
 public:
  Filter(int from, int to, Interpolation interpolation = Interpolation::bilinear)
      : from_(from),
        is_cubic_(interpolation == Interpolation::bicubic),
        scale_(static_cast<double>(from) / to),
        reach_((is_cubic_ ? 2 : 1) * std::max(scale_, 1.0)) {}

  /// Result `index` is mixed from the sources in [begin, end).
  int begin(int index) const { return std::max(nearest(centre(index) - reach_), 0); }
  int end(int index) const { return std::min(nearest(centre(index) + reach_), from_); }

  /// For `count` results from `first` on, with sources counted from `begin(first)`. They are valid
  /// until the next call.
  std::vector<Taps> taps(int first, int count) {
    const auto most_pairs = static_cast<std::size_t>(std::ceil(reach_)) + 1;
    weights_.assign(count * most_pairs, {});
    std::vector<double> heights(2 * most_pairs);
    std::vector<Taps> all(count);
    const double slope = 1 / std::max(scale_, 1.0);
    const int origin = begin(first);
    for (int i = 0; i < count; ++i) {
      const double middle = centre(first + i);
      const int start = begin(first + i);
      const int length = end(first + i) - start;
      double total = 0;
      for (int k = 0; k < length; ++k) {
        const double distance = std::abs((start + k - middle + 0.5) * slope);
        heights[k] = is_cubic_ ? cubic_kernel(distance) : std::max(0.0, 1 - distance);
        total += heights[k];
      }
      WeightPair* pairs = &weights_[i * most_pairs];
      for (int k = 0; k < length; ++k) {
        const double scaled = heights[k] / total * (1 << weight_bits);
        const int weight = scaled < 0 ? -nearest(-scaled) : nearest(scaled);
        pairs[k / 2].high[k % 2] = weight / 256;
        pairs[k / 2].low[k % 2] = weight % 256;
      }
      all[i] = {.first = start - origin, .pairs = (length + 1) / 2, .weights = pairs};
    }
    return all;
  }

 private:
  double centre(int index) const { return (index + 0.5) * scale_; }

  int from_;
  bool is_cubic_;
  double scale_;
  double reach_;
  std::vector<WeightPair> weights_;
};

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

}  // namespace

void check_resampling(Interpolation interpolation) {
  if (interpolation != Interpolation::nearest) return;
  throw InputError("resize: the interpolation must be bilinear or bicubic");
}

Box Resampling::needed() const {
  check_resampling(interpolation);
  if (from == to) return window;
  const Filter down(from.height, to.height, interpolation);
  const Filter across(from.width, to.width, interpolation);
  const int top = down.begin(window.top);
  const int left = across.begin(window.left);
  return {.top = top,
          .left = left,
          .height = down.end(window.top + window.height - 1) - top,
          .width = across.end(window.left + window.width - 1) - left};
}

Image Resampling::apply(const Pixels& source) const {
  if (from == to) return cut(source, {.height = source.height, .width = source.width});
  Filter down(from.height, to.height, interpolation);
  Filter across(from.width, to.width, interpolation);
  const auto rows = down.taps(window.top, window.height);
  const auto columns = across.taps(window.left, window.width);
  const bool rows_first = from.height > std::int64_t{100} * from.width && to.height < from.height;
  if (!rows_first) return mix(source, rows, columns);

  // Pillow shrinks a very tall image's height first, which rounds differently.
  const Image shrunk = mix(source, rows, Filter(source.width, source.width).taps(0, source.width));
  return mix(pixels_of(shrunk, "resize"),
             Filter(shrunk.height, shrunk.height).taps(0, shrunk.height), columns);
}

Image resized(const Pixels& source, Size size, Interpolation interpolation) {
  const Resampling whole{
      .from = {source.height, source.width}, .to = size, .interpolation = interpolation};
  return whole.apply(source.part(whole.needed()));
}

}  // namespace millrace::detail
