#pragma once

#include <cstdint>
#include <string>

#include <millrace/datasets/image_codec.hpp>
#include <millrace/devices/random.hpp>

namespace millrace::testing {

/// Noise on the left, which takes the longest codes, and a gradient on the right.
Image speckled(int height, int width, int channels = 3);

/// Under the name "picture". `file` must outlive the result.
EncodedImage encoded(const std::string& file, Decoding decoding = Decoding::exact);
Image read_with(const std::string& file, const PixelReading& reading);

Image part_of(const Image& image, const Box& box);
Box random_box(int height, int width, Random& random);

/// Whether sizes and pixels are equal.
bool same(const Image& a, const Image& b);
/// The sizes must be equal.
double mean_difference(const Image& a, const Image& b);

std::string big_endian(std::uint32_t value, int bytes);
std::string little_endian(std::uint32_t value, int bytes);

/// An EXIF block from its byte order mark on.
std::string exif_block(int orientation);
std::string with_segment(const std::string& jpeg, char marker, const std::string& body);
std::string png_chunk(const std::string& type, const std::string& body);
/// One row of pixels, as its header's fields describe them. `chunks` come before the pixels.
std::string row_png(int width, char bits, char colour_type, const std::string& row,
                    const std::string& chunks = "");
/// The chunk comes last but for the end.
std::string with_chunk(const std::string& png, const std::string& type, const std::string& body);

/// Uncompressed files of an RGB image; the TIFF one may also have alpha.
std::string bmp(const Image& image);
std::string tiff(const Image& image, int orientation = 1);
/// One row of packed samples.
std::string grey_tiff(int width, int bits, const std::string& row);

}  // namespace millrace::testing
