#include <utility>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/datasets/augment/boxes.hpp>
#include <millrace/datasets/augment/loops.hpp>
#include <millrace/datasets/augment/padding.hpp>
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

void check_colours(const Image& image, const char* user) {
  const int channels = detail::pixels_of(image, user).channels;
  if (channels == 1 || channels == 3) return;
  throw InputError(fmt::format(
      "{}: the image must have 1 or 3 channels, not {}; drop its alpha first", user, channels));
}

detail::Rendering checked_rendering(const auto& transform, const Image& image, const char* user) {
  if (transform.interpolation == Interpolation::bicubic) {
    throw InputError(fmt::format("{}: the interpolation must be nearest or bilinear", user));
  }
  check_colours(image, user);
  return {transform.interpolation, transform.fill, transform.arithmetic};
}

}  // namespace

Image resize(const Image& image, int height, int width, Interpolation interpolation) {
  detail::check_size(height, width, "resize");
  return labelled_as(image,
                     resized(detail::pixels_of(image, "resize"), {height, width}, {interpolation}));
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
  const detail::Size to = size_after(*this, size_of(image, "Resize"));
  if (to == detail::Size{image.height, image.width}) return image;
  detail::check_size(to.height, to.width, "Resize");
  return labelled_as(image,
                     resized(detail::pixels_of(image, "Resize"), to, detail::kernel_of(*this)));
}

Image CenterCrop::operator()(Image image, Random& /*random*/) const {
  return crop(image, box_of(*this, size_of(image, "CenterCrop")));
}

Image RandomCrop::operator()(Image image, Random& random) const {
  const detail::Pixels pixels = detail::pixels_of(image, "RandomCrop");
  const detail::Size from{image.height, image.width};
  const detail::PaddedBox padded(*this, from, box_of(*this, from, random));
  return labelled_as(image, padded.apply(pixels.part(padded.needed())));
}

Image RandomResizedCrop::operator()(Image image, Random& random) const {
  const detail::Pixels pixels = detail::pixels_of(image, "RandomResizedCrop");
  const Box box = draw(image.height, image.width, random);
  return labelled_as(
      image, resized(pixels.part(box), detail::size_after(*this), detail::kernel_of(*this)));
}

// NOLINTEND(performance-unnecessary-value-param)

Image Flip::operator()(Image image, Random& random) const {
  if (!(probability >= 0 && probability <= 1)) {
    throw InputError(fmt::format("Flip: the probability must be from 0 to 1, not {}", probability));
  }
  if (random.uniform() >= probability) return image;
  if (!vertical) return flip(std::move(image));
  return labelled_as(image, upside_down(detail::pixels_of(image, "Flip")));
}

Image AutoAugment::operator()(Image image, Random& random) const {
  const auto rendering = checked_rendering(*this, image, "AutoAugment");
  for (const auto& drawn : detail::draw(*this, image.height, image.width, random)) {
    augment(image, drawn, rendering);
  }
  return image;
}

Image TrivialAugmentWide::operator()(Image image, Random& random) const {
  const auto rendering = checked_rendering(*this, image, "TrivialAugmentWide");
  augment(image, detail::draw(*this, random), rendering);
  return image;
}

Image RandAugment::operator()(Image image, Random& random) const {
  const auto rendering = checked_rendering(*this, image, "RandAugment");
  if (operations < 0) {
    throw InputError(
        fmt::format("RandAugment: it cannot apply {} operations; give 0 or more", operations));
  }
  for (int i = 0; i < operations; ++i) {
    augment(image, detail::draw(*this, image.height, image.width, random), rendering);
  }
  return image;
}

Image ColorJitter::operator()(Image image, Random& random) const {
  check_colours(image, "ColorJitter");
  for (const auto& drawn : detail::draw(*this, random)) {
    augment(image, drawn, {.arithmetic = arithmetic});
  }
  return image;
}

}  // namespace millrace
