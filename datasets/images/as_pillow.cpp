#include <millrace/datasets/images/codecs.hpp>

namespace millrace::detail {
namespace {

bool is_read_alike(const ImageFile& file) {
  const std::string_view bytes = file.bytes;
  if (file.format == "JPEG") return file.has_parts;
  // Pillow clips 16-bit grey.
  if (file.format == "PNG") return number_at(bytes, 24, 1) != 16 || number_at(bytes, 25, 1) != 0;
  return file.format == "BMP" || file.format == "WebP";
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
