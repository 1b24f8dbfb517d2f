#include <algorithm>
#include <cstddef>
#include <utility>

#include <millrace/datasets/images/stored_image.hpp>

namespace millrace::detail {

bool alpha_is_all(const Image& image, std::uint8_t alpha) {
  for (std::size_t at = image.channels - 1; at < image.pixels.size(); at += image.channels) {
    if (image.pixels[at] != alpha) return false;
  }
  return true;
}

Image to_8_bits(StoredImage stored, int range) {
  Image image = std::move(stored.image);
  if (stored.deep.empty()) return image;
  image.pixels.resize(stored.deep.size());
  const std::size_t channels = image.channels;
  for (std::size_t channel = 0; channel < channels; ++channel) {
    const bool is_alpha = channels % 2 == 0 && channel == channels - 1;
    const bool has_range = range > 0 && !is_alpha;
    const int white = has_range ? range << stored.shift : stored.white;
    const bool truncates = stored.truncates && !has_range;
    for (std::size_t at = channel; at < stored.deep.size(); at += channels) {
      const int sample = std::min<int>(stored.deep[at], white);
      image.pixels[at] =
          truncates ? sample * 256 / (white + 1) : ((sample * 255) + (white / 2)) / white;
    }
  }
  return image;
}

Image on_background(const Image& image, Colour background, bool premultiplied) {
  const std::size_t channels = image.channels;
  const std::size_t step = channels == 4 ? 1 : 0;
  Image rgb{.height = image.height, .width = image.width, .channels = 3};
  rgb.pixels.resize(image.pixels.size() / channels * 3);
  const std::uint8_t* pixel = image.pixels.data();
  for (std::size_t at = 0; at < rgb.pixels.size(); at += 3, pixel += channels) {
    const int alpha = pixel[channels - 1];
    const int weight = premultiplied ? 255 : alpha;
    for (std::size_t channel = 0; channel < 3; ++channel) {
      const int sum = (pixel[channel * step] * weight) + (background[channel] * (255 - alpha));
      rgb.pixels[at + channel] = std::min((sum + 127) / 255, 255);
    }
  }
  return rgb;
}

Image rgb_part(Image image, const Box& box) {
  const std::size_t channels = image.channels;
  if (channels == 3 && box.height == image.height && box.width == image.width) return image;
  Image part{.height = box.height, .width = box.width, .channels = 3};
  part.pixels.resize(static_cast<std::size_t>(box.height) * box.width * 3);
  const std::size_t step = channels >= 3 ? 1 : 0;
  std::uint8_t* out = part.pixels.data();
  for (int y = box.top; y < box.top + box.height; ++y) {
    const std::uint8_t* pixel =
        &image.pixels[((static_cast<std::size_t>(y) * image.width) + box.left) * channels];
    if (channels == 3) {
      out = std::copy_n(pixel, box.width * 3, out);
      continue;
    }
    for (int left = box.width; left > 0; --left, pixel += channels) {
      for (std::size_t channel = 0; channel < 3; ++channel) *out++ = pixel[channel * step];
    }
  }
  return part;
}

}  // namespace millrace::detail
