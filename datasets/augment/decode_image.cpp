#include <optional>
#include <span>
#include <string>
#include <utility>

#include <millrace/base/error.hpp>
#include <millrace/datasets/augment/boxes.hpp>
#include <millrace/datasets/augment/padding.hpp>
#include <millrace/datasets/images/stored_image.hpp>
#include <millrace/datasets/memory_claim.hpp>
#include <millrace/datasets/transforms.hpp>

namespace millrace {
namespace {

using detail::Kernel;
using detail::Pixels;
using detail::Size;

std::string name_of(const Record& record) {
  return record.name.empty() ? "image" : record.name;
}

/// A record's pixels, raw or encoded, of which only the part asked for is touched.
class Source {
 public:
  Source(const Record& record, Decoding decoding) {
    if (record.height == 0 && record.width == 0 && record.channels == 0) {
      encoded_.emplace(record.bytes, name_of(record), decoding, record.pixel_reading);
      scalable_ = decoding == Decoding::fast && encoded_->is_jpeg();
    } else {
      raw_ = detail::pixels_of(reinterpret_cast<const std::uint8_t*>(record.bytes.data()),
                               record.bytes.size(), record.height, record.width, record.channels,
                               record.name.empty() ? std::string_view("image") : record.name);
      if (record.pixel_reading.background && raw_.channels % 2 == 0) {
        opaque_ = detail::on_background(whole(), *record.pixel_reading.background);
        raw_ = detail::pixels_of(opaque_, "decode");
      }
    }
  }

  Size size() const {
    return encoded_ ? Size{encoded_->height(), encoded_->width()} : Size{raw_.height, raw_.width};
  }

  Image whole() const {
    return encoded_ ? encoded_->decode() : cut(raw_, {.height = raw_.height, .width = raw_.width});
  }

  bool is_grey() const { return !encoded_ && raw_.channels < 3; }

  /// `padding` says what lies outside the image.
  Image crop(const Box& box, const RandomCrop& padding = {}) {
    const detail::PaddedBox padded(padding, size(), box);
    if (encoded_ && padded.needed() == box) return encoded_->decode(box);
    return padded.apply(part(padded.needed()));
  }

  Image resized_crop(const Box& box, Size to, Kernel kernel) {
    return resized(part(box, to), to, kernel);
  }

  /// `box` of the image resized to `to`, black where it lies outside.
  Image cropped_resize(Size to, Kernel kernel, const Box& box) {
    const Box window = detail::overlap(box, to.height, to.width);
    detail::Resampling resampling{.from = size(), .to = to, .kernel = kernel, .window = window};
    Image result;
    if (scalable_ && size().height / 2 >= to.height) {
      const Pixels smaller = part({.height = size().height, .width = size().width}, to);
      resampling.from = {smaller.height, smaller.width};
      result = resampling.apply(smaller.part(resampling.needed()));
    } else {
      result = resampling.apply(part(resampling.needed()));
    }
    if (window == box) return result;
    return millrace::crop(result,
                          {box.top - window.top, box.left - window.left, box.height, box.width});
  }

 private:
  /// Valid until the next call. Fast decoding may scale it down to no less than `least`.
  Pixels part(const Box& box, Size least = {}) {
    if (!encoded_) return raw_.part(box);
    decoded_ = encoded_->decode(box, least.height, least.width);
    return detail::pixels_of(decoded_, "decode");
  }

  Pixels raw_;
  /// What `raw_` points into, if the record's own pixels are transparent.
  Image opaque_;
  std::optional<EncodedImage> encoded_;
  bool scalable_ = false;
  Image decoded_;
};

/// Reads the image through the leading transforms that choose a part of it, and takes those off
/// the list.
Image read_through(Source& source, std::span<const Transform>& transforms, Random& random) {
  if (transforms.empty()) return source.whole();
  const Size size = source.size();
  const Transform& first = transforms.front();
  const auto done = [&](std::size_t count, Image image) {
    transforms = transforms.subspan(count);
    return image;
  };
  if (const auto* crop = first.target<RandomResizedCrop>()) {
    const Box box = crop->draw(size.height, size.width, random);
    return done(1, source.resized_crop(box, detail::size_after(*crop), detail::kernel_of(*crop)));
  }
  if (const auto* crop = first.target<RandomCrop>()) {
    // Grey pixels must become RGB before they get a coloured border.
    const auto [red, green, blue] = crop->fill;
    if (source.is_grey() && (red != green || red != blue)) return source.whole();
    return done(1, source.crop(box_of(*crop, size, random), *crop));
  }
  if (const auto* crop = first.target<CenterCrop>()) {
    return done(1, source.crop(box_of(*crop, size)));
  }
  if (const auto* resize = first.target<Resize>()) {
    const Size to = size_after(*resize, size);
    if (const auto* crop = transforms.size() > 1 ? transforms[1].target<CenterCrop>() : nullptr) {
      return done(2, source.cropped_resize(to, detail::kernel_of(*resize), box_of(*crop, to)));
    }
    detail::check_size(to.height, to.width, "Resize");
    return done(1, source.cropped_resize(to, detail::kernel_of(*resize),
                                         {.height = to.height, .width = to.width}));
  }
  return source.whole();
}

/// Crops and resizing treat channels alike, so this may follow them.
Image as_rgb(Image image) {
  if (image.channels == 3) return image;
  const Box whole{.height = image.height, .width = image.width};
  claim_memory(std::int64_t{3} * whole.height * whole.width);
  return detail::rgb_part(std::move(image), whole);
}

}  // namespace

Image decode_image(const Record& record, Decoding decoding) {
  Random unused(0);
  return decode_image(record, {}, unused, decoding);
}

Image decode_image(const Record& record, const std::vector<Transform>& transforms, Random& random,
                   Decoding decoding) try {
  Source source(record, decoding);
  std::span<const Transform> rest = transforms;
  Image image = read_through(source, rest, random);
  if (record.channels != 1 || !record.pixel_reading.keeps_grey) image = as_rgb(std::move(image));
  image.label = record.label;
  for (const Transform& transform : rest) {
    if (!transform) throw InputError("a transform in the list is empty; give it a function");
    image = transform(std::move(image), random);
    detail::pixels_of(image, "a transform's result");
  }
  return image;
} catch (const InputError& error) {
  const std::string message = error.what();
  if (record.name.empty() || message.starts_with(record.name + ": ")) throw;
  throw InputError(record.name + ": " + message);
}

}  // namespace millrace
