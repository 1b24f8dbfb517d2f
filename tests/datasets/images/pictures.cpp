#include "datasets/images/pictures.hpp"

#include <array>
#include <cstdlib>
#include <span>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <zlib.h>

namespace millrace::testing {
namespace {

/// Each field is a tag and its value. The pixels start at byte 8.
std::string tiff_file(const std::string& pixels, const std::vector<std::array<int, 2>>& fields) {
  std::string file = "II" + little_endian(42, 2) + little_endian(8 + pixels.size(), 4) + pixels +
                     little_endian(fields.size(), 2);
  for (const auto& [tag, value] : fields) {
    file +=
        little_endian(tag, 2) + little_endian(3, 2) + little_endian(1, 4) + little_endian(value, 4);
  }
  return file + little_endian(0, 4);
}

}  // namespace

Image speckled(int height, int width, int channels) {
  Image image{.height = height, .width = width, .channels = channels};
  Random random(height + width);
  for (int at = 0; at < height * width * channels; ++at) {
    const int y = at / channels / width;
    const int x = at / channels % width;
    image.pixels.push_back(2 * x < width ? random.next() : (x * (at % channels + 1)) + y);
  }
  return image;
}

EncodedImage encoded(const std::string& file, Decoding decoding) {
  return {std::as_bytes(std::span(file)), "picture", decoding};
}

Image read_with(const std::string& file, const PixelReading& reading) {
  return EncodedImage(std::as_bytes(std::span(file)), "picture", Decoding::exact, reading).decode();
}

Image part_of(const Image& image, const Box& box) {
  Image part{.height = box.height, .width = box.width, .channels = image.channels};
  for (int y = box.top; y < box.top + box.height; ++y) {
    const auto* row = &image.pixels[((y * image.width) + box.left) * image.channels];
    part.pixels.insert(part.pixels.end(), row, row + (box.width * image.channels));
  }
  return part;
}

Box random_box(int height, int width, Random& random) {
  const auto below = [&](int bound) { return static_cast<int>(random.below(bound)); };
  Box box{.top = below(height), .left = below(width)};
  box.height = 1 + below(height - box.top);
  box.width = 1 + below(width - box.left);
  return box;
}

bool same(const Image& a, const Image& b) {
  return a.height == b.height && a.width == b.width && a.channels == b.channels &&
         a.pixels == b.pixels;
}

double mean_difference(const Image& a, const Image& b) {
  REQUIRE(std::array{a.height, a.width, a.channels} == std::array{b.height, b.width, b.channels});
  double sum = 0;
  for (std::size_t i = 0; i < a.pixels.size(); ++i) sum += std::abs(a.pixels[i] - b.pixels[i]);
  return sum / static_cast<double>(a.pixels.size());
}

std::string little_endian(std::uint32_t value, int bytes) {
  std::string text;
  for (; bytes > 0; --bytes, value >>= 8U) text += static_cast<char>(value);
  return text;
}

std::string big_endian(std::uint32_t value, int bytes) {
  const std::string text = little_endian(value, bytes);
  return {text.rbegin(), text.rend()};
}

std::string exif_block(int orientation) {
  return "MM" + big_endian(42, 2) + big_endian(8, 4) + big_endian(1, 2) + big_endian(274, 2) +
         big_endian(3, 2) + big_endian(1, 4) + big_endian(orientation, 2) + std::string(6, '\0');
}

std::string with_segment(const std::string& jpeg, char marker, const std::string& body) {
  return jpeg.substr(0, 2) + '\xff' + marker + big_endian(body.size() + 2, 2) + body +
         jpeg.substr(2);
}

std::string png_chunk(const std::string& type, const std::string& body) {
  const std::string content = type + body;
  const auto checksum = crc32(0, reinterpret_cast<const Bytef*>(content.data()), content.size());
  return big_endian(body.size(), 4) + content + big_endian(checksum, 4);
}

std::string row_png(int width, char bits, char colour_type, const std::string& row,
                    const std::string& chunks) {
  const std::string unfiltered = '\0' + row;
  uLongf size = compressBound(unfiltered.size());
  std::string packed(size, '\0');
  REQUIRE(compress(reinterpret_cast<Bytef*>(packed.data()), &size,
                   reinterpret_cast<const Bytef*>(unfiltered.data()), unfiltered.size()) == Z_OK);
  return "\x89PNG\r\n\x1a\n" +
         png_chunk("IHDR", big_endian(width, 4) + big_endian(1, 4) + bits + colour_type +
                               std::string(3, '\0')) +
         chunks + png_chunk("IDAT", packed.substr(0, size)) + png_chunk("IEND", "");
}

std::string with_chunk(const std::string& png, const std::string& type, const std::string& body) {
  return std::string(png).insert(png.size() - 12, png_chunk(type, body));
}

std::string bmp(const Image& image) {
  std::string rows;
  for (int y = image.height - 1; y >= 0; --y) {
    for (int at = y * image.width * 3; at < (y + 1) * image.width * 3; at += 3) {
      for (const int channel : {2, 1, 0}) rows += static_cast<char>(image.pixels[at + channel]);
    }
    rows.append(image.width % 4, '\0');
  }
  return "BM" + little_endian(54 + rows.size(), 4) + little_endian(0, 4) + little_endian(54, 4) +
         little_endian(40, 4) + little_endian(image.width, 4) + little_endian(image.height, 4) +
         little_endian(1, 2) + little_endian(24, 2) + std::string(24, '\0') + rows;
}

std::string tiff(const Image& image, int orientation) {
  const int size = static_cast<int>(image.pixels.size());
  std::vector<std::array<int, 2>> fields{
      {256, image.width}, {257, image.height},   {258, 8},   {259, 1}, {262, 2}, {273, 8},
      {274, orientation}, {277, image.channels}, {279, size}};
  if (image.channels == 4) fields.push_back({338, 2});
  return tiff_file({image.pixels.begin(), image.pixels.end()}, fields);
}

std::string grey_tiff(int width, int bits, const std::string& row) {
  return tiff_file(row, {{256, width},
                         {257, 1},
                         {258, bits},
                         {259, 1},
                         {262, 1},
                         {273, 8},
                         {277, 1},
                         {279, static_cast<int>(row.size())}});
}

}  // namespace millrace::testing
