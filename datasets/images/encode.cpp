#include <string>
#include <string_view>

#include <fmt/format.h>
#include <png.h>

#include <millrace/base/error.hpp>
#include <millrace/datasets/image_codec.hpp>
#include <millrace/datasets/images/libjpeg.hpp>

namespace millrace {
namespace {

void check_image(std::string_view function, const Image& image) {
  if (image.height < 1 || image.width < 1 || (image.channels != 1 && image.channels != 3) ||
      image.pixels.size() !=
          static_cast<std::size_t>(image.height) * image.width * image.channels) {
    throw Error(fmt::format("{}: {} bytes as {}x{}x{} are not a grey or RGB image", function,
                            image.pixels.size(), image.height, image.width, image.channels));
  }
}

/// A libjpeg compressor that writes to `file`.
struct JpegWriter {
  JpegWriter() {
    info.err = jpeg_std_error(&errors);
    info.client_data = this;
    errors.error_exit = [](j_common_ptr common) {
      throw InputError("encode_jpeg: " + detail::libjpeg_message(common));
    };
    errors.emit_message = [](j_common_ptr, int) {};
    jpeg_create_compress(&info);
    destination.init_destination = [](j_compress_ptr compressor) { grow(compressor); };
    destination.empty_output_buffer = grow;
    destination.term_destination = [](j_compress_ptr) {};
    info.dest = &destination;
  }
  JpegWriter(const JpegWriter&) = delete;
  JpegWriter& operator=(const JpegWriter&) = delete;
  ~JpegWriter() { jpeg_destroy_compress(&info); }

  static boolean grow(j_compress_ptr compressor) {
    auto& file = static_cast<JpegWriter*>(compressor->client_data)->file;
    const std::size_t written = file.size();
    file.resize((2 * written) + 4096);
    compressor->dest->next_output_byte = reinterpret_cast<JOCTET*>(&file[written]);
    compressor->dest->free_in_buffer = file.size() - written;
    return TRUE;
  }

  jpeg_compress_struct info{};
  jpeg_error_mgr errors{};
  jpeg_destination_mgr destination{};
  std::vector<std::byte> file;
};

}  // namespace

std::vector<std::byte> encode_jpeg(const Image& image, int quality) {
  check_image("encode_jpeg", image);
  if (quality < 1 || quality > 100) {
    throw InputError(fmt::format("a JPEG quality is from 1 to 100, not {}", quality));
  }
  JpegWriter writer;
  jpeg_compress_struct& info = writer.info;
  info.image_height = image.height;
  info.image_width = image.width;
  info.input_components = image.channels;
  info.in_color_space = image.channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
  jpeg_set_defaults(&info);
  jpeg_set_quality(&info, quality, TRUE);
  info.optimize_coding = TRUE;
  jpeg_start_compress(&info, TRUE);
  const std::size_t stride = static_cast<std::size_t>(image.width) * image.channels;
  for (int y = 0; y < image.height; ++y) {
    auto* row = const_cast<JSAMPLE*>(&image.pixels[y * stride]);
    jpeg_write_scanlines(&info, &row, 1);
  }
  jpeg_finish_compress(&info);
  const auto unused = static_cast<std::ptrdiff_t>(writer.destination.free_in_buffer);
  return {writer.file.begin(), writer.file.end() - unused};
}

std::vector<std::byte> encode_png(const Image& image) {
  check_image("encode_png", image);
  png_image header{.version = PNG_IMAGE_VERSION,
                   .width = static_cast<png_uint_32>(image.width),
                   .height = static_cast<png_uint_32>(image.height),
                   .format = image.channels == 1 ? png_uint_32{PNG_FORMAT_GRAY} : PNG_FORMAT_RGB};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(header);
  std::vector<std::byte> file(size);
  if (png_image_write_to_memory(&header, file.data(), &size, 0, image.pixels.data(), 0, nullptr) ==
      0) {
    throw InputError(std::string("encode_png: ") + header.message);
  }
  file.resize(size);
  return file;
}

}  // namespace millrace
