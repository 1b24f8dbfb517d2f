#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include <millrace/datasets/images/digit.hpp>

namespace millrace::detail {
namespace {

/// ITU-R BT.601, which leaves equal channels as they are.
int brightness(const Image& image, std::size_t at) {
  const auto& pixels = image.pixels;
  if (image.channels < 3) return pixels[at];
  return ((299 * pixels[at]) + (587 * pixels[at + 1]) + (114 * pixels[at + 2]) + 500) / 1000;
}

/// What shows through transparency: more of the paper where most is opaque, else a contrast.
int backdrop(const Image& image) {
  double opaque = 0;
  double light = 0;
  for (std::size_t at = 0; at < image.pixels.size(); at += image.channels) {
    const double alpha = image.pixels[at + image.channels - 1] / 255.0;
    opaque += alpha;
    if (brightness(image, at) >= 128) light += alpha;
  }
  const bool has_paper = opaque > 0.6 * image.height * image.width;
  return has_paper == (light > opaque / 2) ? 255 : 0;
}

Image to_grey(const Image& image) {
  const bool has_alpha = image.channels % 2 == 0;
  const int behind = has_alpha ? backdrop(image) : 0;
  Image grey{.height = image.height, .width = image.width};
  grey.pixels.reserve(image.pixels.size() / image.channels);
  for (std::size_t at = 0; at < image.pixels.size(); at += image.channels) {
    const int alpha = has_alpha ? image.pixels[at + image.channels - 1] : 255;
    grey.pixels.push_back(((brightness(image, at) * alpha) + (behind * (255 - alpha)) + 127) / 255);
  }
  return grey;
}

/// The value that `share` of the outermost pixels do not exceed.
int border_level(const Image& grey, double share) {
  std::vector<std::uint8_t> border;
  for (int y = 0; y < grey.height; ++y) {
    const int step = y == 0 || y == grey.height - 1 ? 1 : std::max(1, grey.width - 1);
    for (int x = 0; x < grey.width; x += step) border.push_back(grey.pixels[(y * grey.width) + x]);
  }
  std::ranges::sort(border);
  return border[static_cast<std::size_t>(share * static_cast<double>(border.size() - 1))];
}

/// The side on which pixels stray furthest from the paper, so that a dim photo works too.
bool ink_is_dark(const Image& grey, int paper) {
  double skew = 0;
  for (const int pixel : grey.pixels) skew += (pixel - paper) * (pixel - paper) * (pixel - paper);
  return skew < 0 || (skew == 0 && paper >= 128);
}

/// Makes the paper, with its grain and shading, 0.
void clear_paper(Image& ink) {
  const int paper = border_level(ink, 0.5);
  const int grain = border_level(ink, 0.95) - paper;
  const int floor = paper + std::min(3 * grain, (std::ranges::max(ink.pixels) - paper) / 2);
  for (auto& pixel : ink.pixels) pixel = std::max(0, pixel - floor);
}

struct Extent {
  double length;
  double centre_of_mass;
};

/// From the ink in each row or column. The outermost 0.2% on each side, such as specks, add no
/// length.
Extent extent_of(const std::vector<double>& ink) {
  std::vector<double> before(ink.size());
  std::partial_sum(ink.begin(), ink.end(), before.begin());
  const double total = before.back();
  const auto first = std::ranges::upper_bound(before, 0.002 * total);
  const auto last = std::ranges::lower_bound(before, 0.998 * total);
  double moment = 0;
  for (std::size_t i = 0; i < ink.size(); ++i) moment += ink[i] * (static_cast<double>(i) + 0.5);
  return {.length = static_cast<double>(last - first + 1), .centre_of_mass = moment / total};
}

/// The source pixels that one pixel of the result covers, and how much of each.
using Footprint = std::vector<std::pair<int, double>>;

/// MNIST has the centre of mass in the middle of pixel 14, counted from 0, of 28.
std::vector<Footprint> footprints(int source, int result, double centre, double step) {
  std::vector<Footprint> all(result);
  const int middle = result / 2;
  for (int i = 0; i < result; ++i) {
    const double from = std::max(0.0, centre + ((i - middle - 0.5) * step));
    const double to = std::min<double>(source, centre + ((i - middle + 0.5) * step));
    for (int at = static_cast<int>(from); from < to && at < to; ++at) {
      all[i].emplace_back(at, std::min<double>(to, at + 1) - std::max<double>(from, at));
    }
  }
  return all;
}

/// Scales the ink into a box of 20/28 of the result, by area averaging, and to full brightness.
Image fitted(const Image& ink, int height, int width) {
  Image result{.height = height, .width = width};
  result.pixels.resize(static_cast<std::size_t>(height) * width);
  if (std::ranges::max(ink.pixels) == 0) return result;

  std::vector<double> rows(ink.height);
  std::vector<double> columns(ink.width);
  for (std::size_t i = 0; i < ink.pixels.size(); ++i) {
    rows[i / ink.width] += ink.pixels[i];
    columns[i % ink.width] += ink.pixels[i];
  }
  const Extent down = extent_of(rows);
  const Extent across = extent_of(columns);
  const double step = std::max(down.length / height, across.length / width) * 28 / 20;
  const auto column_prints = footprints(ink.width, width, across.centre_of_mass, step);
  std::vector<double> sums;
  for (const auto& row_print : footprints(ink.height, height, down.centre_of_mass, step)) {
    for (const auto& column_print : column_prints) {
      double& sum = sums.emplace_back();
      for (const auto& [y, tall] : row_print) {
        for (const auto& [x, wide] : column_print)
          sum += tall * wide * ink.pixels[(y * ink.width) + x];
      }
    }
  }
  const double gain = 255 / std::max(std::ranges::max(sums), 1e-9);
  std::ranges::transform(sums, result.pixels.begin(),
                         [&](double sum) { return std::lround(sum * gain); });
  return result;
}

}  // namespace

Image as_digit(const Image& image, int height, int width) {
  Image grey = to_grey(image);
  const int paper = border_level(grey, 0.5);
  const bool right_size = grey.height == height && grey.width == width;
  if (right_size && paper < 128) return grey;
  if (ink_is_dark(grey, paper)) {
    for (auto& pixel : grey.pixels) pixel = 255 - pixel;
  }
  if (right_size && paper == 255) return grey;
  clear_paper(grey);
  return fitted(grey, height, width);
}

}  // namespace millrace::detail
