#include <array>
#include <cerrno>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/image_codec.hpp>
#include <millrace/datasets/images/codecs.hpp>
#include <millrace/datasets/io/file_kind.hpp>

namespace millrace::detail {
namespace {

struct Codec {
  std::string_view format;
  bool (*recognises)(std::string_view bytes);
  void (*read_header)(ImageFile&);
  StoredImage (*decode)(const ImageFile&);
};

bool is_pnm(std::string_view bytes) {
  return bytes.size() > 2 && bytes[0] == 'P' && bytes[1] >= '1' && bytes[1] <= '6' &&
         std::string_view(" \t\r\n#").find(bytes[2]) != std::string_view::npos;
}

/// Text may start with "BM" too, but does not go on with the length of a known header.
bool is_bmp(std::string_view bytes) {
  const std::size_t header_bytes = number_at(bytes, 14, 4, ByteOrder::little);
  return bytes.starts_with("BM") && header_bytes >= 12 && header_bytes <= 124;
}

bool is_tiff(std::string_view bytes) {
  using namespace std::string_view_literals;
  return bytes.starts_with("II*\0"sv) || bytes.starts_with("MM\0*"sv);
}

bool is_webp(std::string_view bytes) {
  return bytes.starts_with("RIFF") && bytes.size() >= 12 && bytes.substr(8, 4) == "WEBP";
}

constexpr auto codecs = std::to_array<Codec>({
    {"JPEG", [](std::string_view bytes) { return bytes.starts_with("\xff\xd8"); }, read_jpeg_header,
     decode_jpeg},
    {"PNG", [](std::string_view bytes) { return bytes.starts_with("\x89PNG"); }, read_png_header,
     decode_png},
    {"PNM", is_pnm, read_pnm_header, decode_pnm},
    {"BMP", is_bmp, read_bmp_header, decode_bmp},
    {"GIF", [](std::string_view bytes) { return bytes.starts_with("GIF8"); }, read_gif_header,
     decode_gif},
    {"TIFF", is_tiff, read_tiff_header, decode_tiff},
    {"WebP", is_webp, read_webp_header, decode_webp},
    {"AVIF", is_avif, read_heif_header, decode_heif},
    {"HEIC", is_heic, read_heif_header, decode_heif},
});

}  // namespace

void ImageFile::set_size(std::int64_t claimed_height, std::int64_t claimed_width) {
  if (claimed_height < 1 || claimed_width < 1 ||
      claimed_height > max_image_pixels / claimed_width) {
    refuse(name,
           "is {} pixels wide and {} high, outside the limit of 1 pixel to {} megapixels; save it "
           "at another size",
           claimed_width, claimed_height, max_image_pixels / 1'000'000);
  }
  height = static_cast<int>(claimed_height);
  width = static_cast<int>(claimed_width);
}

void ImageFile::check_size_of(const Image& decoded) const {
  if (decoded.height != height || decoded.width != width) refuse_damaged("it states two sizes");
}

StoredImage ImageFile::black_image(int channels, int white) const {
  StoredImage stored{.image = {.height = height, .width = width, .channels = channels}};
  const std::size_t samples = static_cast<std::size_t>(height) * width * channels;
  if (white > 255) {
    stored.deep.resize(samples);
    stored.white = white;
  } else {
    stored.image.pixels.resize(samples);
  }
  return stored;
}

std::string ImageFile::format_with_article() const {
  return fmt::format("{} {}", format == "AVIF" ? "an" : "a", format);
}

void ImageFile::refuse_damaged(std::string_view cause) const {
  // The decoders' libraries report the process's wants as they do damage.
  if (errno == ENOMEM || errno == EMFILE || errno == ENFILE) {
    throw_file_error(name + ": cannot be decoded", errno);
  }
  refuse(name, "cannot be read as {} ({}); copy or save it again", format, cause);
}

void ImageFile::refuse_cut_off() const {
  refuse(name, "is {} file that ends early, after {} bytes; copy it again", format_with_article(),
         bytes.size());
}

ImageFile open_image(std::string_view bytes, std::string name) {
  errno = 0;  // for `refuse_damaged`
  for (const Codec& codec : codecs) {
    if (!codec.recognises(bytes)) continue;
    ImageFile file{
        .bytes = bytes, .name = std::move(name), .format = codec.format, .decode = codec.decode};
    codec.read_header(file);
    return file;
  }
  if (bytes.empty()) refuse(name, "is empty; copy it again");
  const std::string_view kind = is_media_container(bytes) ? "a video or a camera's raw file"
                                                          : kind_of_file(bytes.substr(0, 512));
  refuse(name, "is {}; save the image as JPEG, PNG, PNM, BMP, GIF, TIFF, WebP, AVIF or HEIC",
         kind.empty() ? "not an image of a known format" : kind);
}

}  // namespace millrace::detail
