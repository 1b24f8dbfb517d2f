// HEIC and AVIF: two codings in one container, both read by libheif.

#include <algorithm>
#include <string>

#include <millrace/datasets/images/codecs.hpp>
#include <millrace/datasets/images/decoder_module.hpp>

namespace millrace::detail {
namespace {

/// The first box holds the main brand, a version, and more brands.
bool has_brand(std::string_view bytes, std::initializer_list<std::string_view> brands) {
  if (!is_media_container(bytes)) return false;
  const std::size_t end = std::min(number_at(bytes, 0, 4), bytes.size());
  for (std::size_t at = 8; at + 4 <= end; at += at == 8 ? 8 : 4) {
    if (std::ranges::count(brands, bytes.substr(at, 4)) > 0) return true;
  }
  return false;
}

/// A box is its length, a type and a body. Length 0 is the rest of the file, and 1 says that a
/// longer number follows. Cameras append data of their own, which may be no box.
void check_boxes(const ImageFile& file) {
  const std::string_view bytes = file.bytes;
  for (std::size_t at = 0; at + 8 <= bytes.size();) {
    const std::string_view type = bytes.substr(at + 4, 4);
    std::size_t length = number_at(bytes, at, 4);
    if (length == 1) length = number_at(bytes, at + 8, 8);
    const bool is_whole = length <= bytes.size() - at;
    if (!is_whole && (type == "ftyp" || type == "meta" || type == "mdat")) file.refuse_cut_off();
    if (!is_whole || length < 8) return;
    at += length;
  }
}

StoredImage read_with_libheif(const ImageFile& file, bool with_pixels) {
  static const ModuleEntry module("heif", "decode", "libheif");
  StoredImage stored;
  std::string cause;
  decoder_for<decltype(millrace_heif_decode)>(module, file)(file.bytes, with_pixels, stored, cause);
  if (cause.empty()) return stored;
  // It may quote bytes of the file.
  std::erase_if(cause, [](char letter) { return letter < ' ' || letter > '~'; });
  file.refuse_damaged(cause);
}

}  // namespace

bool is_media_container(std::string_view bytes) {
  return bytes.size() >= 12 && bytes.substr(4, 4) == "ftyp";
}

bool is_avif(std::string_view bytes) {
  return has_brand(bytes, {"avif", "avis"});
}

bool is_heic(std::string_view bytes) {
  return has_brand(bytes, {"heic", "heix", "heim", "heis", "hevc", "hevx", "mif1", "msf1"});
}

// The container's own rotation and mirroring decide; an EXIF orientation only repeats them.
void read_heif_header(ImageFile& file) {
  check_boxes(file);
  const Image size = read_with_libheif(file, false).image;
  file.set_size(size.height, size.width);
}

StoredImage decode_heif(const ImageFile& file) {
  StoredImage stored = read_with_libheif(file, true);
  file.check_size_of(stored.image);
  return stored;
}

}  // namespace millrace::detail
