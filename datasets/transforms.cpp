#include <utility>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/datasets/augment/boxes.hpp>
#include <millrace/datasets/augment/loops.hpp>
#include <millrace/datasets/augment/policies.hpp>
#include <millrace/datasets/transforms.hpp>

namespace millrace {
namespace {

Image labelled_as(const Image& original, Image result) {
  result.label = original.label;
  return result;
}

detail::Size size_of(const Image& image, const char* user) {
  detail::pixels_of(image, user);
  return {image.height, image.width};
}

void check_augmentation(const Image& image, Interpolation interpolation, const char* user) {
  if (interpolation == Interpolation::bicubic) {
    throw InputError(fmt::format("{}: the interpolation must be nearest or bilinear", user));
  }
  const int channels = detail::pixels_of(image, user).channels;
  if (channels == 1 || channels == 3) return;
  throw InputError(fmt::format(
      "{}: the image must have 1 or 3 channels, not {}; drop its alpha first", user, channels));
}

}  // namespace

Image resize(const Image& image, int height, int width, Interpolation interpolation) {
  detail::check_size(height, width, "resize");
  return labelled_as(image,
                     resized(detail::pixels_of(image, "resize"), {height, width}, interpolation));
}

Image crop(const Image& image, const Box& box) {
  detail::check_size(box.height, box.width, "crop");
  return labelled_as(image, cut(detail::pixels_of(image, "crop"), box));
}

Image flip(Image image) {
  detail::pixels_of(image, "flip");
  detail::loops::flip(image);
  return image;
}

// A transform takes its image by value, since most work in place.
// NOLINTBEGIN(performance-unnecessary-value-param)

Image Resize::operator()(Image image, Random& /*random*/) const {
  const auto [height, width] = size_after(*this, size_of(image, "Resize"));
  detail::check_resampling(interpolation);
  if (height == image.height && width == image.width) return image;
  detail::check_size(height, width, "Resize");
  return resize(image, height, width, interpolation);
}

Image CenterCrop::operator()(Image image, Random& /*random*/) const {
  return crop(image, box_of(*this, size_of(image, "CenterCrop")));
}

Image RandomCrop::operator()(Image image, Random& random) const {
  return crop(image, box_of(*this, size_of(image, "RandomCrop"), random));
}

Image RandomResizedCrop::operator()(Image image, Random& random) const {
  const detail::Pixels pixels = detail::pixels_of(image, "RandomResizedCrop");
  const Box box = draw(image.height, image.width, random);
  return labelled_as(image, resized(pixels.part(box), {size, size}, interpolation));
}

// NOLINTEND(performance-unnecessary-value-param)

Image Flip::operator()(Image image, Random& random) const {
  if (!(probability >= 0 && probability <= 1)) {
    throw InputError(fmt::format("Flip: the probability must be from 0 to 1, not {}", probability));
  }
  if (random.uniform() < probability) return flip(std::move(image));
  return image;
}

Image AutoAugment::operator()(Image image, Random& random) const {
  check_augmentation(image, interpolation, "AutoAugment");
  for (const auto& drawn : detail::draw_from_policy(policy, image.height, image.width, random)) {
    augment(image, drawn, interpolation);
  }
  return image;
}

Image TrivialAugmentWide::operator()(Image image, Random& random) const {
  check_augmentation(image, interpolation, "TrivialAugmentWide");
  augment(image, detail::draw_trivial_wide(random), interpolation);
  return image;
}

}  // namespace millrace
