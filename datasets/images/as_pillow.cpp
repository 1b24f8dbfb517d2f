#include <cstddef>
#include <string_view>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/datasets/images/codecs.hpp>

namespace millrace::detail {
namespace {

/// Pillow has its own readings of run lengths, of masks, and of short palettes of greys.
bool is_plain_bmp(std::string_view bmp) {
  const auto number = [&](std::size_t at, std::size_t count) {
    return number_at(bmp, at, count, ByteOrder::little);
  };
  const bool is_uncompressed = number(14, 4) >= 40 && number(30, 4) == 0;
  const std::size_t pixel_bits = number(28, 2);
  const std::size_t colours = number(46, 4);
  return is_uncompressed &&
         (pixel_bits >= 24 || (pixel_bits == 8 && (colours == 0 || colours == 256)));
}

bool is_animated_webp(std::string_view webp) {
  return webp.substr(12, 4) == "VP8X" && (number_at(webp, 20, 1) & 2U) != 0;
}

bool is_read_alike(const ImageFile& file) {
  const std::string_view bytes = file.bytes;
  if (file.format == "JPEG") return file.has_parts;
  // Pillow clips 16-bit grey.
  if (file.format == "PNG") return number_at(bytes, 24, 1) != 16 || number_at(bytes, 25, 1) != 0;
  if (file.format == "BMP") return is_plain_bmp(bytes);
  return file.format == "WebP" && !is_animated_webp(bytes);
}

}  // namespace

void read_as_pillow(ImageFile& file) {
  if (!is_read_alike(file)) {
    refuse(file.name, "is {} file of a kind that Pillow may read otherwise; open it with Pillow",
           file.format_with_article());
  }
  file.orientation = 1;
}

}  // namespace millrace::detail
