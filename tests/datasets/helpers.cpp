#include "datasets/helpers.hpp"

#include <array>
#include <cstring>

#include <png.h>
#include <turbojpeg.h>
#include <zlib.h>

#include <millrace/base/notice.hpp>

namespace millrace::testing {

std::string idx(std::initializer_list<std::uint32_t> sizes, std::string_view elements) {
  std::string file{'\0', '\0', '\x08', static_cast<char>(sizes.size())};
  for (const auto size : sizes) {
    for (const unsigned shift : {24, 16, 8, 0}) file += static_cast<char>(size >> shift);
  }
  return file.append(elements);
}

std::string gzipped(std::string_view bytes) {
  constexpr int gzip_wrapper = 16;
  std::vector<Bytef> in(bytes.begin(), bytes.end());
  std::vector<Bytef> out(compressBound(in.size()) + 32);
  z_stream stream{.next_in = in.data(),
                  .avail_in = static_cast<uInt>(in.size()),
                  .next_out = out.data(),
                  .avail_out = static_cast<uInt>(out.size())};
  deflateInit2(&stream, 6, Z_DEFLATED, MAX_WBITS + gzip_wrapper, 8, Z_DEFAULT_STRATEGY);
  REQUIRE(deflate(&stream, Z_FINISH) == Z_STREAM_END);
  deflateEnd(&stream);
  return {out.data(), stream.next_out};
}

std::string png(const Image& image) {
  constexpr std::array<png_uint_32, 4> formats{PNG_FORMAT_GRAY, PNG_FORMAT_GA, PNG_FORMAT_RGB,
                                               PNG_FORMAT_RGBA};
  png_image header{.version = PNG_IMAGE_VERSION,
                   .width = static_cast<png_uint_32>(image.width),
                   .height = static_cast<png_uint_32>(image.height),
                   .format = formats.at(image.channels - 1)};
  png_alloc_size_t size = (2 * image.pixels.size()) + 1024;
  std::string file(size, '\0');
  REQUIRE(png_image_write_to_memory(&header, file.data(), &size, 0, image.pixels.data(), 0,
                                    nullptr) != 0);
  return file.substr(0, size);
}

std::string jpeg(const Image& image) {
  const bool grey = image.channels == 1;
  tjhandle encoder = tj3Init(TJINIT_COMPRESS);
  tj3Set(encoder, TJPARAM_QUALITY, 95);
  tj3Set(encoder, TJPARAM_SUBSAMP, grey ? TJSAMP_GRAY : TJSAMP_420);
  unsigned char* bytes = nullptr;
  std::size_t size = 0;
  REQUIRE(tj3Compress8(encoder, image.pixels.data(), image.width, 0, image.height,
                       grey ? TJPF_GRAY : TJPF_RGB, &bytes, &size) == 0);
  std::string file(bytes, bytes + size);
  tj3Free(bytes);
  tj3Destroy(encoder);
  return file;
}

std::string pnm(const Image& image) {
  return (image.channels == 1 ? "P5\n" : "P6\n") + std::to_string(image.width) + ' ' +
         std::to_string(image.height) + "\n255\n" +
         std::string(image.pixels.begin(), image.pixels.end());
}

std::vector<float> values_of(const Table& table) {
  const std::size_t width = table.features() + 1;
  std::vector<float> values(table.size() * width);
  for (std::int64_t row = 0; row < table.size(); ++row) {
    const auto bytes = table.get(row).bytes;
    std::memcpy(&values[row * width], bytes.data(), bytes.size());
  }
  return values;
}

std::string bytes_of(const Record& record) {
  return {reinterpret_cast<const char*>(record.bytes.data()), record.bytes.size()};
}

Notices::Notices()
    : before_(set_notice_handler([this](const std::string& line) { text_ += line + '\n'; })) {}

Notices::~Notices() {
  set_notice_handler(before_);
}

}  // namespace millrace::testing
