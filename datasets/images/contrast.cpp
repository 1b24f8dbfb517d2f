#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include <millrace/datasets/augment/pixels.hpp>
#include <millrace/datasets/image_codec.hpp>
#include <millrace/datasets/images/codecs.hpp>
#include <millrace/datasets/images/contrast.hpp>
#include <millrace/datasets/io/bytes.hpp>

namespace millrace::detail {
namespace {

std::size_t colour_channels(const Image& image) {
  return image.channels < 3 ? 1 : 3;
}

std::optional<Colour> flat_colour_of(const Image& image) {
  constexpr int rounding = 2;
  Colour darkest{};
  for (std::size_t channel = 0; channel < 3; ++channel) {
    int least = 255;
    int most = 0;
    for (std::size_t at = channel % colour_channels(image); at < image.pixels.size();
         at += image.channels) {
      least = std::min<int>(least, image.pixels[at]);
      most = std::max<int>(most, image.pixels[at]);
      if (most - least > rounding) return std::nullopt;
    }
    darkest[channel] = least;
  }
  return darkest;
}

/// The standard deviation of the colour channel that varies most.
double deviation_of(const Image& image) {
  const double count = static_cast<double>(image.height) * image.width;
  double variance = 0;
  for (std::size_t channel = 0; channel < colour_channels(image); ++channel) {
    std::int64_t sum = 0;
    std::int64_t squares = 0;
    for (std::size_t at = channel; at < image.pixels.size(); at += image.channels) {
      sum += image.pixels[at];
      squares += image.pixels[at] * image.pixels[at];
    }
    variance = std::max(variance, (squares / count) - (sum / count * (sum / count)));
  }
  return std::sqrt(variance);
}

Contrast::Span span_of(const StoredImage& stored) {
  std::vector<std::int64_t> up_to((65535 >> stored.shift) + 1);
  for (std::size_t at = 0; at < stored.deep.size(); at += stored.image.channels) {
    for (std::size_t channel = 0; channel < colour_channels(stored.image); ++channel) {
      ++up_to[stored.deep[at + channel] >> stored.shift];
    }
  }
  std::partial_sum(up_to.begin(), up_to.end(), up_to.begin());
  const auto without = [&](std::int64_t outliers) {
    const auto sample = [&](std::int64_t rank) {
      return static_cast<int>(std::ranges::upper_bound(up_to, rank) - up_to.begin());
    };
    return Contrast::Span{sample(outliers), sample(up_to.back() - 1 - outliers),
                          stored.white >> stored.shift};
  };
  const Contrast::Span most = without(up_to.back() / 1000);
  // On an even ground, the outliers are the subject.
  return most.darkest < most.brightest ? most : without(0);
}

void measure_alpha(const Image& image, bool premultiplied, const std::optional<Colour>& background,
                   Contrast& contrast) {
  // An image does not show if another background gives it this many times the contrast.
  constexpr double faint = 8;
  std::array<double, trial_backgrounds.size()> deviations{};
  std::ranges::transform(trial_backgrounds, deviations.begin(), [&](const NamedColour& trial) {
    return deviation_of(on_background(image, trial.colour, premultiplied));
  });
  const double best = std::ranges::max(deviations);
  if (background) {
    contrast.flat_colour = flat_colour_of(on_background(image, *background, premultiplied));
  }
  if (best <= 1) return;
  std::ranges::transform(deviations, contrast.shows_on.begin(),
                         [&](double deviation) { return deviation * faint >= best; });
  // A background that the user chose is questioned only if nothing at all shows on it.
  contrast.is_hidden =
      background ? contrast.flat_colour.has_value() : deviation_of(image) * faint < best;
}

}  // namespace

Contrast measure_contrast(const Record& record) {
  Contrast contrast;
  StoredImage stored;
  if (record.channels != 0) {
    stored.image = cut(
        pixels_of(reinterpret_cast<const std::uint8_t*>(record.bytes.data()), record.bytes.size(),
                  record.height, record.width, record.channels, record.name),
        {.height = record.height, .width = record.width});
    contrast.pixels = std::int64_t{record.height} * record.width;
  } else {
    const ImageFile file = open_image(as_text(record.bytes), record.name);
    contrast.pixels = std::int64_t{file.height} * file.width;
    if (file.has_parts) {
      const EncodedImage jpeg(record.bytes, record.name, Decoding::fast);
      stored.image = jpeg.decode({.height = jpeg.height(), .width = jpeg.width()}, 128, 128);
    } else {
      stored = file.decode(file);
    }
  }
  if (!stored.deep.empty()) contrast.deep = span_of(stored);
  const bool has_alpha = stored.has_alpha();
  const bool premultiplied = stored.alpha == StoredImage::Alpha::premultiplied;
  const Image image = to_8_bits(std::move(stored), record.pixel_reading.range);
  contrast.flat_colour = flat_colour_of(image);
  if (has_alpha && !alpha_is_all(image, 255)) {
    measure_alpha(image, premultiplied, record.pixel_reading.background, contrast);
  }
  return contrast;
}

}  // namespace millrace::detail
