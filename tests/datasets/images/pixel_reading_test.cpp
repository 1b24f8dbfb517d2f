#include <string>
#include <vector>

#include <millrace/datasets/transforms.hpp>
#include <millrace/stages/image_cache.hpp>

#include "datasets/helpers.hpp"
#include "datasets/images/pictures.hpp"

namespace millrace::testing {
namespace {
using namespace std::string_literals;
using Values = std::vector<std::uint8_t>;

constexpr PixelReading on_teal{.background = Colour{0, 100, 200}};

/// Red that is opaque, a fifth opaque, and transparent.
const Image fading{1, 3, 4, {250, 0, 0, 255, 250, 0, 0, 51, 250, 0, 0, 0}};
const Values fading_on_teal{250, 0, 0, 50, 80, 160, 0, 100, 200};

/// One row, with the long header and its masks.
std::string masked_bmp(const std::string& bgra) {
  std::string file = "BM" + little_endian(122 + bgra.size(), 4);
  for (const std::size_t number :
       std::initializer_list<std::size_t>{0, 122, 108, bgra.size() / 4, 1, 0x200001, 3, 0, 0, 0, 0,
                                          0, 0xff0000, 0xff00, 0xff, 0xff000000}) {
    file += little_endian(number, 4);
  }
  return file + std::string(52, '\0') + bgra;
}

/// With another value in the last field, which says what the last channel is.
std::string with_extra_sample(std::string tiff_file, char kind) {
  tiff_file[tiff_file.size() - 8] = kind;
  return tiff_file;
}

TEST_CASE("the background shows through every kind of transparency") {
  const auto rgb = [](const std::string& file) { return read_with(file, on_teal).pixels; };
  CHECK(rgb(png(fading)) == fading_on_teal);
  CHECK(rgb(tiff(fading)) == fading_on_teal);
  CHECK(rgb(masked_bmp("\0\0\xfa\xff\0\0\xfa\x33\0\0\xfa\0"s)) == fading_on_teal);
  CHECK(rgb(png({1, 2, 2, {7, 255, 7, 0}})) == Values{7, 7, 7, 0, 100, 200});
  CHECK(rgb(row_png(3, 8, 3, "\0\1\2"s,
                    png_chunk("PLTE", "\xfa\0\0\xfa\0\0\xfa\0\0"s) +
                        png_chunk("tRNS", "\xff\x33\0"s))) == fading_on_teal);
  CHECK(rgb(row_png(2, 8, 0, "\5\6", png_chunk("tRNS", "\0\6"s))) == Values{5, 5, 5, 0, 100, 200});
  CHECK(
      rgb("GIF89a\2\0\1\0\x80\0\0\xff\0\0\0\0\xff!\xf9\4\1\0\0\0\0,\0\0\0\0\2\0\1\0\0\2\2\x44\x0a\0;"s) ==
      Values{0, 100, 200, 0, 0, 255});
  CHECK(rgb(with_extra_sample(tiff({1, 1, 4, {50, 0, 0, 51}}), 1)) == Values{50, 80, 160});
}

TEST_CASE("a fourth channel that is not alpha hides nothing") {
  CHECK(read_with(masked_bmp("\3\2\1\0"s), on_teal).pixels == Values{1, 2, 3});
  CHECK(read_with(with_extra_sample(tiff({1, 1, 4, {1, 2, 3, 0}}), 0), on_teal).pixels ==
        Values{1, 2, 3});
}

TEST_CASE("the pixel range is the white of deep samples, and of no others") {
  const auto rgb = [](const std::string& file, int range) {
    return read_with(file, {.range = range}).pixels;
  };
  const std::string samples = big_endian(200, 2) + big_endian(1000, 2) + big_endian(40'000, 2);
  const Values greys{51, 51, 51, 255, 255, 255, 255, 255, 255};
  CHECK(rgb(row_png(3, 16, 0, samples), 1000) == greys);
  CHECK(rgb("P5 3 1 65535 " + samples, 1000) == greys);
  CHECK(rgb(row_png(1, 16, 2, samples), 1000) == Values{51, 255, 255});
  CHECK(rgb(grey_tiff(1, 16, little_endian(200, 2)), 1000) == Values{51, 51, 51});
  CHECK(rgb(grey_tiff(2, 12, "\x0c\x83\xe8"), 1000) == Values{51, 51, 51, 255, 255, 255});
  CHECK(rgb(png({1, 1, 1, {200}}), 1000) == Values{200, 200, 200});

  // With no range, grey is rounded, and colour keeps its high byte.
  CHECK(rgb(row_png(1, 16, 0, big_endian(200, 2)), 0) == Values{1, 1, 1});
  CHECK(rgb(row_png(1, 16, 2, samples), 0) == Values{0, 3, 156});

  const std::string faint = row_png(1, 16, 4, big_endian(1000, 2) + big_endian(0x3333, 2));
  CHECK(read_with(faint, {on_teal.background, 1000}).pixels == Values{51, 131, 211});
}

TEST_CASE("a record's reading holds for files, raw pixels and the cache") {
  const std::string file = png(fading);
  const Record stored{.bytes = std::as_bytes(std::span(file)), .pixel_reading = on_teal};
  const Record raw{.bytes = std::as_bytes(std::span(fading.pixels)),
                   .height = 1,
                   .width = 3,
                   .channels = 4,
                   .pixel_reading = on_teal};
  const ImageCache cache(1000);
  cache.keep(0, 0, stored);
  for (const Record& record : {stored, raw, cache.find(0, 0).value()}) {
    CHECK(decode_image(record).pixels == fading_on_teal);
  }
}

TEST_CASE("as_pillow leaves an image unturned, also in a first crop and in the cache") {
  const std::string plain = jpeg(speckled(20, 31));
  const std::string turned = with_segment(plain, '\xe1', "Exif\0\0"s + exif_block(6));
  const Image expected = encoded(plain).decode();
  REQUIRE(encoded(turned).height() == 31);
  const Record stored{.bytes = std::as_bytes(std::span(turned)),
                      .pixel_reading = {.as_pillow = true}};
  const ImageCache cache(10'000);
  cache.keep(0, 0, stored);
  for (const Record& record : {stored, cache.find(0, 0).value()}) {
    Random random(0);
    CHECK(same(decode_image(record), expected));
    CHECK(same(decode_image(record, {CenterCrop{10, 21}}, random),
               part_of(expected, {5, 5, 10, 21})));
  }
}

TEST_CASE("as_pillow takes the ordinary kinds of file, and refuses the others") {
  constexpr PixelReading as_pillow{.as_pillow = true};
  const Image image = speckled(5, 7);
  for (const std::string& file : {png(image), bmp(image)})
    CHECK(same(read_with(file, as_pillow), image));
  for (const std::string& file :
       {row_png(1, 16, 0, "ab"), masked_bmp("abcd"), tiff(image), pnm(image)}) {
    check_refused([&] { read_with(file, as_pillow); }, {"picture", "open it with Pillow"});
  }
}

}  // namespace
}  // namespace millrace::testing
