#include <millrace/datasets/images/codecs.hpp>
#include <millrace/datasets/images/exif.hpp>

namespace millrace::detail {
namespace {

/// libjpeg keeps the coefficients of the whole image if they come in several scans: two bytes for
/// each sample.
std::int64_t coefficient_bytes_a_pixel(std::string_view jpeg) {
  constexpr std::int64_t of_four_inks = 8;
  std::int64_t components = 4;
  bool is_progressive = true;
  for (std::size_t at = 2; number_at(jpeg, at, 1) == 0xff; at += 2 + number_at(jpeg, at + 2, 2)) {
    const std::size_t marker = number_at(jpeg, at + 1, 1);
    if (marker >= 0xc0 && marker <= 0xc2) {
      components = static_cast<std::int64_t>(number_at(jpeg, at + 9, 1));
      is_progressive = marker == 0xc2;
    } else if (marker == 0xda) {
      const auto in_scan = static_cast<std::int64_t>(number_at(jpeg, at + 4, 1));
      return is_progressive || in_scan < components ? 2 * components : 0;
    }
  }
  return of_four_inks;
}

/// For a format that is decoded whole: the decoder's image, and then the copies that make it ours.
std::int64_t whole_bytes_a_pixel(const ImageFile& file, std::int64_t pixels) {
  const std::string_view bytes = file.bytes;
  if (file.format == "PNG") return number_at(bytes, 24, 1) == 16 ? 12 : 7;
  if (file.format == "PNM") return std::ssize(bytes) >= 6 * pixels ? 9 : 6;
  if (file.format == "BMP") return number_at(bytes, 28, 2, ByteOrder::little) == 32 ? 12 : 6;
  if (file.format == "GIF" || file.format == "WebP") return 16;
  if (file.format == "TIFF" && tiff_field(bytes, TiffTag::bits_per_sample).value == 8) return 12;
  return 24;
}

}  // namespace

std::int64_t decoding_bytes(const ImageFile& file, std::int64_t part_pixels) {
  const std::int64_t pixels = std::int64_t{file.height} * file.width;
  if (!file.has_parts) return pixels * whole_bytes_a_pixel(file, pixels);
  return (pixels * coefficient_bytes_a_pixel(file.bytes)) +
         (part_pixels * (file.orientation == 1 ? 3 : 6));
}

}  // namespace millrace::detail
