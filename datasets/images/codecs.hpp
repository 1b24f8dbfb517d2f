#pragma once

// Each format has a function that reads its header and one that decodes it. Both throw InputError.
// A decoder gives the image as it is stored, still to be turned by `ImageFile::orientation`.

#include <cstdint>
#include <string>
#include <string_view>

#include <millrace/datasets/images/stored_image.hpp>
#include <millrace/datasets/io/bytes.hpp>

namespace millrace::detail {

/// An image file in memory, and what its header says.
struct ImageFile {
  std::string_view bytes;
  std::string name;
  std::string_view format;
  StoredImage (*decode)(const ImageFile&) = nullptr;

  /// As stored.
  int height = 0;
  int width = 0;
  /// EXIF's 1 to 8.
  int orientation = 1;
  /// Whether `decode_jpeg_part` takes it.
  bool has_parts = false;

  /// Refuses a size past the limit.
  void set_size(std::int64_t claimed_height, std::int64_t claimed_width);
  /// Refuses a decoded image of another size.
  void check_size_of(const Image& decoded) const;
  /// Its samples are deep if `white` is over 255.
  StoredImage black_image(int channels, int white) const;

  std::string format_with_article() const;
  [[noreturn]] void refuse_damaged(std::string_view cause) const;
  [[noreturn]] void refuse_cut_off() const;
};

/// Finds the format from the bytes, and reads the header.
ImageFile open_image(std::string_view bytes, std::string name);

/// For `PixelReading::as_pillow`: drops the orientation, or refuses the file.
void read_as_pillow(ImageFile& file);

void read_jpeg_header(ImageFile& file);
StoredImage decode_jpeg(const ImageFile& file);
/// RGB of a stored box. If not `exact`, chroma is repeated rather than interpolated, and the image
/// is scaled down by `shrink`: 1, 2, 4 or 8, and no more than a side of the box.
Image decode_jpeg_part(const ImageFile& file, const Box& box, bool exact, int shrink);
/// Whether a file without an end marker still has the data of every pixel. Decodes all of it.
bool jpeg_is_complete(const ImageFile& file);

void read_png_header(ImageFile& file);
StoredImage decode_png(const ImageFile& file);

void read_pnm_header(ImageFile& file);
StoredImage decode_pnm(const ImageFile& file);

void read_bmp_header(ImageFile& file);
StoredImage decode_bmp(const ImageFile& file);

void read_gif_header(ImageFile& file);
StoredImage decode_gif(const ImageFile& file);

void read_tiff_header(ImageFile& file);
StoredImage decode_tiff(const ImageFile& file);

void read_webp_header(ImageFile& file);
StoredImage decode_webp(const ImageFile& file);

/// The container of HEIC and AVIF, and of most videos.
bool is_media_container(std::string_view bytes);
bool is_avif(std::string_view bytes);
bool is_heic(std::string_view bytes);
void read_heif_header(ImageFile& file);
StoredImage decode_heif(const ImageFile& file);

/// The most memory that decoding takes at once, beside the file itself, to give `part_pixels` of
/// its pixels as upright RGB. It goes by the header alone.
std::int64_t decoding_bytes(const ImageFile& file, std::int64_t part_pixels);

}  // namespace millrace::detail
