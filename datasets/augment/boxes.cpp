#include <algorithm>
#include <cmath>
#include <limits>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/datasets/augment/boxes.hpp>

namespace millrace {
namespace {

/// Halves go to the even side, as in Python.
double rounded(double value) {
  return std::nearbyint(value);
}

/// The odd pixel of a padding goes at the end.
int centred(int size, int within) {
  return size > within ? -((size - within) / 2) : static_cast<int>(rounded((within - size) / 2.0));
}

void check_range(const char* name, double least, double most) {
  if (least > 0 && least <= most && std::isfinite(most)) return;
  throw InputError(fmt::format(
      "RandomResizedCrop: the {0} cannot run from {1} to {2}; give 0 < least_{0} <= most_{0}", name,
      least, most));
}

detail::Size checked_size(int size, int width, const char* user) {
  if (width == 0) width = size;
  detail::check_size(size, width, user);
  return {size, width};
}

void check_max_size(const Resize& resize) {
  if (resize.width != 0) throw InputError("Resize: give a width or a max_size, not both");
  if (resize.max_size > resize.size) return;
  throw InputError(fmt::format("Resize: max_size must be over the size of {}, not {}", resize.size,
                               resize.max_size));
}

}  // namespace

detail::Size detail::size_after(const Resize& resize, Size image) {
  const bool is_limited = resize.max_size != 0;
  if (is_limited) check_max_size(resize);
  if (resize.size != 0 || !is_limited) checked_size(resize.size, resize.width, "Resize");
  if (resize.width != 0) return {resize.size, resize.width};
  std::int64_t shorter = std::min(image.height, image.width);
  std::int64_t longer = std::max(image.height, image.width);
  if (resize.size != 0) {
    longer = resize.size * longer / shorter;
    shorter = resize.size;
  }
  if (is_limited && (resize.size == 0 || longer > resize.max_size)) {
    shorter = resize.max_size * shorter / longer;
    longer = resize.max_size;
  }
  if (shorter == 0 || longer > std::numeric_limits<int>::max()) {
    check_size(shorter, longer, "Resize");
  }
  const Size wide{static_cast<int>(shorter), static_cast<int>(longer)};
  return image.width <= image.height ? Size{wide.width, wide.height} : wide;
}

detail::Size detail::size_after(const RandomResizedCrop& crop) {
  return checked_size(crop.size, crop.width, "RandomResizedCrop");
}

Box detail::box_of(const CenterCrop& crop, Size image) {
  const auto [height, width] = checked_size(crop.size, crop.width, "CenterCrop");
  return {centred(height, image.height), centred(width, image.width), height, width};
}

std::array<int, 4> detail::sides_of(const RandomCrop& crop) {
  const auto sides =
      crop.sides.value_or(std::array{crop.padding, crop.padding, crop.padding, crop.padding});
  for (const int side : sides) {
    if (side >= 0 && side <= max_image_pixels) continue;
    throw InputError(fmt::format("RandomCrop: the padding must be from 0 to {}, not {}",
                                 max_image_pixels, side));
  }
  return sides;
}

Box detail::box_of(const RandomCrop& crop, Size image, Random& random) {
  const auto [height, width] = checked_size(crop.size, crop.width, "RandomCrop");
  const auto [left, top, right, bottom] = sides_of(crop);
  const Size padded{top + image.height + bottom, left + image.width + right};
  if (!crop.pad_if_needed && (padded.height < height || padded.width < width)) {
    throw InputError(
        fmt::format("RandomCrop: a crop of {}x{} does not fit in an image of {}x{}, which is {}x{} "
                    "with its padding; pad it more, or resize it first",
                    width, height, image.width, image.height, padded.width, padded.height));
  }
  const auto start = [&](int spare) {
    return std::min(spare, 0) + static_cast<int>(random.below(std::abs(spare) + 1));
  };
  return {start(padded.height - height) - top, start(padded.width - width) - left, height, width};
}

Box RandomResizedCrop::draw(int image_height, int image_width, Random& random) const {
  detail::size_after(*this);
  detail::check_size(image_height, image_width, "RandomResizedCrop");
  // An area of 0 only loses its attempt, so torchvision takes it.
  check_range("area", least_area == 0 ? most_area : least_area, most_area);
  check_range("ratio", least_ratio, most_ratio);
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = image_height * image_width * random.uniform(least_area, most_area);
    const double ratio = std::exp(random.uniform(std::log(least_ratio), std::log(most_ratio)));
    const double wide = rounded(std::sqrt(area * ratio));
    const double tall = rounded(std::sqrt(area / ratio));
    if (wide < 1 || wide > image_width || tall < 1 || tall > image_height) continue;
    Box box{.height = static_cast<int>(tall), .width = static_cast<int>(wide)};
    box.top = random.below(image_height - box.height + 1);
    box.left = random.below(image_width - box.width + 1);
    return box;
  }
  // The largest central box of an allowed shape.
  const double ratio = static_cast<double>(image_width) / image_height;
  const int tall =
      ratio < least_ratio ? std::max(rounded(image_width / least_ratio), 1.0) : image_height;
  const int wide =
      ratio > most_ratio ? std::max(rounded(image_height * most_ratio), 1.0) : image_width;
  return {(image_height - tall) / 2, (image_width - wide) / 2, tall, wide};
}

}  // namespace millrace
