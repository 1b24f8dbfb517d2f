#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/image_codec.hpp>
#include <millrace/datasets/images/codecs.hpp>
#include <millrace/datasets/images/exif.hpp>
#include <millrace/datasets/io/bytes.hpp>
#include <millrace/datasets/memory_claim.hpp>

namespace millrace {
namespace {

Image read_pixels(const detail::ImageFile& file, const PixelReading& reading) {
  using Alpha = detail::StoredImage::Alpha;
  detail::StoredImage stored = file.decode(file);
  if (reading.background && stored.alpha == Alpha::lost) {
    detail::refuse(file.name,
                   "has transparency of a kind that is not read from {} files, so --background "
                   "cannot apply; save it as PNG",
                   file.format);
  }
  const bool has_alpha = stored.has_alpha();
  const bool premultiplied = stored.alpha == Alpha::premultiplied;
  Image image = detail::to_8_bits(std::move(stored), reading.range);
  if (!reading.background || !has_alpha) return image;
  return detail::on_background(image, *reading.background, premultiplied);
}

/// The largest of the divisors that libjpeg has fast code for.
int largest_shrink(const Box& box, int least_height, int least_width) {
  if (least_height <= 0 && least_width <= 0) return 1;
  const int most =
      std::min(box.height / std::max(least_height, 1), box.width / std::max(least_width, 1));
  int shrink = 1;
  while (shrink < 8 && 2 * shrink <= most) shrink *= 2;
  return shrink;
}

}  // namespace

struct EncodedImage::State {
  detail::ImageFile file;
  Decoding decoding;
  PixelReading reading;
};

EncodedImage::EncodedImage(std::span<const std::byte> bytes, std::string name, Decoding decoding,
                           const PixelReading& reading)
    : state_(std::make_unique<State>(
          State{detail::open_image(detail::as_text(bytes), std::move(name)), decoding, reading})) {
  if (!reading.as_pillow) return;
  detail::read_as_pillow(state_->file);
  state_->reading = {};
}

EncodedImage::EncodedImage(EncodedImage&&) noexcept = default;
EncodedImage& EncodedImage::operator=(EncodedImage&&) noexcept = default;
EncodedImage::~EncodedImage() = default;

int EncodedImage::height() const {
  const detail::ImageFile& file = state_->file;
  return detail::swaps_sides(file.orientation) ? file.width : file.height;
}

int EncodedImage::width() const {
  const detail::ImageFile& file = state_->file;
  return detail::swaps_sides(file.orientation) ? file.height : file.width;
}

bool EncodedImage::is_jpeg() const {
  return state_->file.format == "JPEG";
}

Image EncodedImage::decode() const {
  return decode({.height = height(), .width = width()});
}

Image EncodedImage::decode(const Box& box, int least_height, int least_width) const {
  const detail::ImageFile& file = state_->file;
  if (box.top < 0 || box.left < 0 || box.height < 1 || box.width < 1 ||
      box.height > height() - box.top || box.width > width() - box.left) {
    throw Error(
        fmt::format("{}: a box of {}x{} at row {}, column {} is not within its {}x{} pixels",
                    file.name, box.height, box.width, box.top, box.left, height(), width()));
  }
  const Box stored = detail::stored_box(box, file);
  const bool exact = state_->decoding == Decoding::exact;
  const int shrink = exact ? 1 : largest_shrink(box, least_height, least_width);
  claim_memory(
      detail::decoding_bytes(file, std::int64_t{box.height} * box.width / shrink / shrink));
  return detail::upright(file.has_parts
                             ? detail::decode_jpeg_part(file, stored, exact, shrink)
                             : detail::rgb_part(read_pixels(file, state_->reading), stored),
                         file.orientation);
}

}  // namespace millrace
