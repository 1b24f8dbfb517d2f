// The formats that OpenCV decodes, and the corrections that make its pixels Pillow's.

#include <array>
#include <string>

#include <millrace/datasets/images/codecs.hpp>
#include <millrace/datasets/images/decoder_module.hpp>
#include <millrace/datasets/images/exif.hpp>

namespace millrace::detail {
namespace {

enum class Alpha : std::uint8_t { keep, drop };

/// `bytes` are the file's, or a corrected copy.
StoredImage decode_with_opencv(const ImageFile& file, std::string_view bytes,
                               Alpha alpha = Alpha::keep) {
  static const ModuleEntry module("opencv", "decode", "OpenCV");
  StoredImage stored;
  const char* cause = decoder_for<decltype(millrace_opencv_decode)>(module, file)(
      bytes, alpha == Alpha::keep, stored);
  if (cause != nullptr) file.refuse_damaged(cause);
  file.check_size_of(stored.image);
  return stored;
}

/// For a last channel that is not alpha.
void make_opaque(StoredImage& stored) {
  if (!stored.has_alpha()) return;
  const std::size_t channels = stored.image.channels;
  const auto fill = [&](auto& samples) {
    for (std::size_t at = channels - 1; at < samples.size(); at += channels)
      samples[at] = stored.white;
  };
  fill(stored.image.pixels);
  fill(stored.deep);
}

/// Where the byte is whose lowest bit makes a colour of the first frame transparent, or 0.
std::size_t transparency_flag(std::string_view gif) {
  constexpr std::size_t extension = 0x21;
  constexpr std::size_t frame_control = 0xf9;
  const auto byte = [&](std::size_t at) { return number_at(gif, at, 1); };
  const std::size_t palette_bytes = byte(10) >= 0x80 ? 6U << (byte(10) & 7U) : 0;
  for (std::size_t at = 13 + palette_bytes; byte(at) == extension; ++at) {
    if (byte(at + 1) == frame_control) return byte(at + 3) % 2 == 1 ? at + 3 : 0;
    // Each piece starts with its length, and an empty one is the last.
    at += 2;
    while (byte(at) != 0) at += 1 + byte(at);
  }
  return 0;
}

}  // namespace

StoredImage decode_bmp(const ImageFile& file) {
  const auto number = [&](std::size_t at, std::size_t count) {
    return number_at(file.bytes, at, count, ByteOrder::little);
  };
  const std::size_t header_bytes = number(14, 4);
  const std::size_t pixel_bits = header_bytes >= 40 ? number(28, 2) : 0;
  const bool has_masks = number(30, 4) == 3;
  std::string copy;
  if (pixel_bits == 32 && has_masks && header_bytes < 56) {
    // OpenCV heeds the masks only in a longer header, which has them at the same place.
    copy = file.bytes;
    copy[14] = 56;
  }
  // The fourth byte of a pixel is padding, unless a mask says otherwise and it is ever set.
  const bool has_alpha = pixel_bits == 32 && has_masks && header_bytes >= 56 && number(66, 4) != 0;
  StoredImage stored = decode_with_opencv(file, copy.empty() ? file.bytes : copy,
                                          has_alpha ? Alpha::keep : Alpha::drop);
  Image& image = stored.image;
  if (image.channels == 4 && alpha_is_all(image, 0)) make_opaque(stored);
  if (pixel_bits == 16) {
    // OpenCV only shifts the 5 or 6 bits, so that white would be grey.
    const std::array levels{32, has_masks && number(58, 4) == 0x7e0 ? 64 : 32, 32};
    for (std::size_t i = 0; i < image.pixels.size(); ++i) {
      image.pixels[i] = image.pixels[i] * levels[i % 3] / 256 * 255 / (levels[i % 3] - 1);
    }
  }
  return stored;
}

StoredImage decode_gif(const ImageFile& file) {
  StoredImage stored = decode_with_opencv(file, file.bytes);
  const std::size_t flag = transparency_flag(file.bytes);
  if (flag == 0 || stored.image.channels != 4) return stored;
  // OpenCV loses the colour of transparent pixels.
  std::string opaque(file.bytes);
  --opaque[flag];
  const Image colours = decode_with_opencv(file, opaque, Alpha::drop).image;
  for (std::size_t i = 0; i < colours.pixels.size(); ++i)
    stored.image.pixels[i + (i / 3)] = colours.pixels[i];
  return stored;
}

StoredImage decode_tiff(const ImageFile& file) {
  constexpr std::size_t premultiplied_alpha = 1;
  constexpr std::size_t separate_alpha = 2;
  const TiffField orientation = tiff_field(file.bytes, TiffTag::orientation);
  const TiffField alpha = tiff_field(file.bytes, TiffTag::extra_samples);
  std::string plain;
  if (orientation.value > 1 || alpha.value == separate_alpha) {
    // OpenCV would turn the image itself, and multiply its colours by a separate alpha.
    plain = file.bytes;
    if (orientation.value > 1) plain[orientation.lowest_byte] = 1;
    if (alpha.value == separate_alpha) plain[alpha.lowest_byte] = premultiplied_alpha;
  }
  StoredImage stored = decode_with_opencv(file, plain.empty() ? file.bytes : plain);

  if (alpha.value == premultiplied_alpha) stored.alpha = StoredImage::Alpha::premultiplied;
  if (alpha.value == 0 && alpha.lowest_byte != 0) make_opaque(stored);
  if (alpha.value != 0 && !stored.has_alpha()) stored.alpha = StoredImage::Alpha::lost;
  const std::size_t bits = tiff_field(file.bytes, TiffTag::bits_per_sample).value;
  if (bits > 8 && bits < 16) stored.shift = 16 - static_cast<int>(bits);
  return stored;
}

StoredImage decode_webp(const ImageFile& file) {
  return decode_with_opencv(file, file.bytes);
}

}  // namespace millrace::detail
