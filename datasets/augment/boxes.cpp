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

}  // namespace

detail::Size detail::size_after(const Resize& resize, Size image) {
  check_size(resize.size, resize.size, "Resize");
  const auto [shorter, longer] = std::minmax(image.height, image.width);
  const std::int64_t length = std::int64_t{resize.size} * longer / shorter;
  if (length > std::numeric_limits<int>::max()) check_size(resize.size, length, "Resize");
  const int other = length;
  return image.width <= image.height ? Size{other, resize.size} : Size{resize.size, other};
}

Box detail::box_of(const CenterCrop& crop, Size image) {
  check_size(crop.size, crop.size, "CenterCrop");
  return {centred(crop.size, image.height), centred(crop.size, image.width), crop.size, crop.size};
}

Box detail::box_of(const RandomCrop& crop, Size image, Random& random) {
  check_size(crop.size, crop.size, "RandomCrop");
  if (crop.padding < 0 || crop.padding > max_image_pixels) {
    throw InputError(fmt::format("RandomCrop: the padding must be from 0 to {}, not {}",
                                 max_image_pixels, crop.padding));
  }
  const int spare = (2 * crop.padding) - crop.size;
  if (std::min(image.height, image.width) + spare < 0) {
    throw InputError(fmt::format(
        "RandomCrop: a square of {} does not fit in an image of {}x{} with a padding of "
        "{}; pad it more, or resize it first",
        crop.size, image.width, image.height, crop.padding));
  }
  const int top = random.below(image.height + spare + 1);
  const int left = random.below(image.width + spare + 1);
  return {top - crop.padding, left - crop.padding, crop.size, crop.size};
}

Box RandomResizedCrop::draw(int height, int width, Random& random) const {
  detail::check_size(size, size, "RandomResizedCrop");
  detail::check_size(height, width, "RandomResizedCrop");
  // An area of 0 only loses its attempt, so torchvision takes it.
  check_range("area", least_area == 0 ? most_area : least_area, most_area);
  check_range("ratio", least_ratio, most_ratio);
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = height * width * random.uniform(least_area, most_area);
    const double ratio = std::exp(random.uniform(std::log(least_ratio), std::log(most_ratio)));
    const double wide = rounded(std::sqrt(area * ratio));
    const double tall = rounded(std::sqrt(area / ratio));
    if (wide < 1 || wide > width || tall < 1 || tall > height) continue;
    Box box{.height = static_cast<int>(tall), .width = static_cast<int>(wide)};
    box.top = random.below(height - box.height + 1);
    box.left = random.below(width - box.width + 1);
    return box;
  }
  // The largest central box of an allowed shape.
  const double ratio = static_cast<double>(width) / height;
  const int tall = ratio < least_ratio ? std::max(rounded(width / least_ratio), 1.0) : height;
  const int wide = ratio > most_ratio ? std::max(rounded(height * most_ratio), 1.0) : width;
  return {(height - tall) / 2, (width - wide) / 2, tall, wide};
}

}  // namespace millrace
