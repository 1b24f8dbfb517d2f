#include <algorithm>
#include <array>
#include <numeric>

#include <millrace/datasets/augment/levels.hpp>
#include <millrace/datasets/augment/loops.hpp>

namespace millrace::detail {
namespace {

using Table = std::array<std::uint8_t, 256>;
using Histogram = std::array<int, 256>;

void look_up(Image& image, const std::array<Table, 3>& tables) {
  if (image.channels == 1) {
    for (auto& level : image.pixels) level = tables[0][level];
    return;
  }
  std::uint8_t* rgb = image.pixels.data();
  for (const std::uint8_t* end = rgb + image.pixels.size(); rgb != end; rgb += 3) {
    const std::uint8_t red = tables[0][rgb[0]];
    const std::uint8_t green = tables[1][rgb[1]];
    const std::uint8_t blue = tables[2][rgb[2]];
    rgb[0] = red;
    rgb[1] = green;
    rgb[2] = blue;
  }
}

std::array<Histogram, 3> histograms_of(const Image& image) {
  std::array<Histogram, 3> counts{};
  if (image.channels == 1) {
    for (const auto level : image.pixels) ++counts[0][level];
    return counts;
  }
  for (std::size_t i = 0; i < image.pixels.size(); i += 3) {
    ++counts[0][image.pixels[i]];
    ++counts[1][image.pixels[i + 1]];
    ++counts[2][image.pixels[i + 2]];
  }
  return counts;
}

Table stretching(int least, int most, Arithmetic arithmetic) {
  Table table{};
  table[least] = least;
  if (least == most) return table;
  const double scale = 255.0 / (most - least);
  const double offset = -least * scale;
  const float share = static_cast<float>(most - least) * static_cast<float>(1.0 / 255);
  for (int level = least; level <= most; ++level) {
    table[level] = arithmetic != Arithmetic::tensor
                       ? static_cast<int>((level * scale) + offset)
                       : static_cast<int>(static_cast<float>(level - least) / share);
  }
  return table;
}

Table equalizing(const Histogram& counts, int pixels) {
  int lightest = 255;
  while (counts[lightest] == 0) --lightest;
  const int step = (pixels - counts[lightest]) / 255;
  Table table{};
  if (step == 0) {
    std::iota(table.begin(), table.end(), 0);
    return table;
  }
  // With the half added, the product truncates as the slower division of integers does.
  const double per_step = 1.0 / step;
  int darker = step / 2;
  for (int level = 0; level <= lightest; ++level) {
    table[level] = std::min(static_cast<int>((darker + 0.5) * per_step), 255);
    darker += counts[level];
  }
  return table;
}

}  // namespace

void stretch_levels(Image& image, Arithmetic arithmetic) {
  const auto [least, most] = loops::channel_ranges(image);
  std::array<Table, 3> tables;
  bool changes = false;
  for (int channel = 0; channel < image.channels; ++channel) {
    tables[channel] = stretching(least[channel], most[channel], arithmetic);
    changes = changes || most[channel] - least[channel] < 255;
  }
  if (changes) look_up(image, tables);
}

void equalize_levels(Image& image) {
  const auto histograms = histograms_of(image);
  std::array<Table, 3> tables;
  for (int channel = 0; channel < image.channels; ++channel) {
    tables[channel] = equalizing(histograms[channel], image.height * image.width);
  }
  look_up(image, tables);
}

}  // namespace millrace::detail
