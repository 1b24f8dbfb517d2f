#include "datasets/transforms/reference.hpp"

#include <algorithm>
#include <iterator>
#include <span>
#include <sstream>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <hwy/targets.h>
#include <zlib.h>

#include "support/files.hpp"

namespace millrace::testing {

detail::Operation Line::operation(std::size_t index) const {
  const std::vector<std::string> names = {"Identity",     "ShearX",    "ShearY",     "TranslateX",
                                          "TranslateY",   "Rotate",    "Brightness", "Color",
                                          "Contrast",     "Sharpness", "Posterize",  "Solarize",
                                          "AutoContrast", "Equalize",  "Invert",     "Hue"};
  const auto found = std::ranges::find(names, words.at(index));
  REQUIRE(found != names.end());
  return static_cast<detail::Operation>(found - names.begin());
}

Line line_of(const std::string& text) {
  std::istringstream words(text);
  return {{std::istream_iterator<std::string>(words), {}}};
}

EachInstructionSet::EachInstructionSet() {
  hwy::SetSupportedTargetsForTest(GENERATE(as<std::int64_t>(), 0, HWY_STATIC_TARGET));
}

EachInstructionSet::~EachInstructionSet() {
  hwy::SetSupportedTargetsForTest(0);
}

std::vector<Line> torchvision(const std::string& kind) {
  std::vector<Line> lines;
  std::istringstream file(read_text(FIXTURES "/torchvision.txt") +
                          read_text(FIXTURES "/cases.txt"));
  for (std::string text; std::getline(file, text);) {
    if (text.starts_with(kind + ' ')) lines.push_back(line_of(text).from(1));
  }
  REQUIRE_FALSE(lines.empty());
  return lines;
}

Image picture(int height, int width, int channels) {
  Image image{.height = height, .width = width, .channels = channels, .label = 7};
  image.pixels.resize(height * width * channels);
  std::uint8_t* to = image.pixels.data();
  for (std::int64_t y = 0; y < height; ++y) {
    for (std::int64_t x = 0; x < width; ++x) {
      for (int c = 0; c < channels; ++c) {
        const int noise = ((x * 7919) + (y * 104729) + (c * 613) + (x * y * 31)) % 97;
        const int ramp = ((x * 3) + (y * (c + 1) * 2)) % (150 - (30 * c));
        *to++ = x % 32 < 6 && y % 32 > 20 ? 170 : 9 + ramp + noise;
      }
    }
  }
  return image;
}

std::int64_t checksum(const Image& image, std::int64_t before) {
  return crc32(before, image.pixels.data(), image.pixels.size());
}

bool same(const Image& one, const Image& other) {
  return one.height == other.height && one.width == other.width && one.channels == other.channels &&
         one.label == other.label && one.pixels == other.pixels;
}

Record raw_record(const Image& image) {
  return {.bytes = std::as_bytes(std::span(image.pixels)),
          .label = image.label,
          .height = image.height,
          .width = image.width,
          .channels = image.channels};
}

}  // namespace millrace::testing
