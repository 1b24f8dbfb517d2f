#include <optional>
#include <span>
#include <string>
#include <utility>

#include <millrace/base/error.hpp>
#include <millrace/datasets/augment/boxes.hpp>
#include <millrace/datasets/images/stored_image.hpp>
#include <millrace/datasets/memory_claim.hpp>
#include <millrace/datasets/transforms.hpp>

namespace millrace {
namespace {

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

  Image crop(const Box& box) {
    if (!encoded_) return cut(raw_, box);
    const Box inside = detail::overlap(box, size().height, size().width);
    if (inside == box) return encoded_->decode(box);
    // A box of padding alone still reads a pixel, so that a bad file fails whatever is drawn.
    const Box read = inside.height > 0 ? inside : Box{.height = 1, .width = 1};
    return cut(part(read), {box.top - read.top, box.left - read.left, box.height, box.width});
  }

  Image resized_crop(const Box& box, Size to, Interpolation interpolation) {
    return resized(part(box, to), to, interpolation);
  }

  /// `box` of the image resized to `to`, black where it lies outside.
  Image cropped_resize(Size to, Interpolation interpolation, const Box& box) {
    const Box window = detail::overlap(box, to.height, to.width);
    detail::Resampling resampling{
        .from = size(), .to = to, .interpolation = interpolation, .window = window};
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
    return done(1, source.resized_crop(box, {crop->size, crop->size}, crop->interpolation));
  }
  if (const auto* crop = first.target<RandomCrop>()) {
    return done(1, source.crop(box_of(*crop, size, random)));
  }
  if (const auto* crop = first.target<CenterCrop>()) {
    return done(1, source.crop(box_of(*crop, size)));
  }
  if (const auto* resize = first.target<Resize>()) {
    const Size to = size_after(*resize, size);
    if (const auto* crop = transforms.size() > 1 ? transforms[1].target<CenterCrop>() : nullptr) {
      return done(2, source.cropped_resize(to, resize->interpolation, box_of(*crop, to)));
    }
    detail::check_size(to.height, to.width, "Resize");
    return done(1, source.cropped_resize(to, resize->interpolation,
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
  Image image = as_rgb(read_through(source, rest, random));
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
