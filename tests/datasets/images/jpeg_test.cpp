#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <catch2/generators/catch_generators.hpp>
#include <turbojpeg.h>

#include <millrace/datasets/images/huffman_scan.hpp>

#include "datasets/helpers.hpp"
#include "datasets/images/pictures.hpp"

namespace millrace::testing {
namespace {

using Handle = std::unique_ptr<void, void (*)(tjhandle)>;
/// TurboJPEG's parameters and their values.
using Settings = std::vector<std::array<int, 2>>;

const std::vector<Settings> sequential_codings{{},
                                               {{TJPARAM_OPTIMIZE, 1}, {TJPARAM_QUALITY, 100}},
                                               {{TJPARAM_QUALITY, 20}},
                                               {{TJPARAM_RESTARTBLOCKS, 3}},
                                               {{TJPARAM_RESTARTROWS, 1}}};
const std::vector<Settings> other_codings{{{TJPARAM_PROGRESSIVE, 1}},
                                          {{TJPARAM_PROGRESSIVE, 1}, {TJPARAM_RESTARTBLOCKS, 2}},
                                          {{TJPARAM_PROGRESSIVE, 1}, {TJPARAM_RESTARTROWS, 1}},
                                          {{TJPARAM_ARITHMETIC, 1}},
                                          {{TJPARAM_ARITHMETIC, 1}, {TJPARAM_PROGRESSIVE, 1}}};
constexpr std::array subsamplings{TJSAMP_444, TJSAMP_422, TJSAMP_420, TJSAMP_440,
                                  TJSAMP_411, TJSAMP_441, TJSAMP_GRAY};

std::string compress(const Image& image, int subsampling, const Settings& settings = {}) {
  const Handle encoder(tj3Init(TJINIT_COMPRESS), tj3Destroy);
  tj3Set(encoder.get(), TJPARAM_QUALITY, 90);
  tj3Set(encoder.get(), TJPARAM_SUBSAMP, subsampling);
  for (const auto& [name, value] : settings) REQUIRE(tj3Set(encoder.get(), name, value) == 0);
  unsigned char* bytes = nullptr;
  std::size_t size = 0;
  REQUIRE(tj3Compress8(encoder.get(), image.pixels.data(), image.width, 0, image.height,
                       image.channels == 4 ? TJPF_CMYK : TJPF_RGB, &bytes, &size) == 0);
  const Handle owner(bytes, tj3Free);
  return {bytes, bytes + size};
}

/// What the library alone makes of the whole file.
std::optional<Image> reference(const std::string& file, int format = TJPF_RGB) {
  const Handle decoder(tj3Init(TJINIT_DECOMPRESS), tj3Destroy);
  const auto* bytes = reinterpret_cast<const unsigned char*>(file.data());
  REQUIRE(tj3DecompressHeader(decoder.get(), bytes, file.size()) == 0);
  Image image{.height = tj3Get(decoder.get(), TJPARAM_JPEGHEIGHT),
              .width = tj3Get(decoder.get(), TJPARAM_JPEGWIDTH),
              .channels = tjPixelSize[format]};
  image.pixels.resize(static_cast<std::size_t>(image.height) * image.width * image.channels);
  const int status =
      tj3Decompress8(decoder.get(), bytes, file.size(), image.pixels.data(), 0, format);
  if (status != 0 && tj3GetErrorCode(decoder.get()) == TJERR_FATAL) return {};
  return image;
}

void check_boxes(const std::string& file, const Image& expected, int count) {
  const EncodedImage image = encoded(file);
  REQUIRE(same(image.decode(), expected));
  Random random(file.size());
  for (int i = 0; i < count; ++i) {
    const Box box = random_box(expected.height, expected.width, random);
    CAPTURE(box.top, box.left, box.height, box.width);
    REQUIRE(same(image.decode(box), part_of(expected, box)));
  }
}

void check_every_coding(const Image& picture, int boxes) {
  for (const int subsampling : subsamplings) {
    for (const auto* codings : {&sequential_codings, &other_codings}) {
      for (const Settings& settings : *codings) {
        CAPTURE(picture.height, picture.width, subsampling, settings);
        const std::string file = compress(picture, subsampling, settings);
        check_boxes(file, reference(file).value(), boxes);
      }
    }
  }
}

TEST_CASE("a box of a JPEG file is that part of libjpeg's whole image") {
  check_every_coding(speckled(131, 101), 12);
  for (const auto& [height, width] : {std::array{1, 1}, {3, 5}, {17, 18}, {32, 64}}) {
    check_every_coding(speckled(height, width), 12);
  }
}

TEST_CASE("a box of a JPEG file is exact at many more sizes", "[.full]") {
  for (int side = 2; side < 200; side += 13) check_every_coding(speckled(side, 201 - side), 100);
}

TEST_CASE("a box is exact whichever column or row it starts or ends on") {
  const std::string file = compress(speckled(50, 67), GENERATE(TJSAMP_422, TJSAMP_420, TJSAMP_440));
  const Image whole = reference(file).value();
  for (int at = 1; at < 50; ++at) {
    CAPTURE(at);
    for (const Box& box : {Box{0, 0, at, at}, Box{at, at, 50 - at, 67 - at}, Box{at, at, 1, 1}}) {
      REQUIRE(same(encoded(file).decode(box), part_of(whole, box)));
    }
  }
}

TEST_CASE("a box is exact where libjpeg smooths a progressive file that lacks its later scans") {
  const std::string file =
      compress(speckled(150, 170), GENERATE(TJSAMP_444, TJSAMP_420), {{TJPARAM_PROGRESSIVE, 1}});
  const std::string unfinished =
      file.substr(0, file.find("\xff\xda", file.find("\xff\xda") + 2)) + "\xff\xd9";
  check_boxes(unfinished, reference(unfinished).value(), 60);
}

TEST_CASE("inks become RGB by their product with black") {
  for (const int space : {TJCS_CMYK, TJCS_YCCK}) {
    const std::string file =
        compress(speckled(40, 50, 4), TJSAMP_420, {{TJPARAM_COLORSPACE, space}});
    const Image inks = reference(file, TJPF_CMYK).value();
    Image expected{.height = 40, .width = 50, .channels = 3};
    for (std::size_t at = 0; at < inks.pixels.size(); ++at) {
      if (at % 4 != 3)
        expected.pixels.push_back(std::lround(inks.pixels[at] * inks.pixels[at | 3U] / 255.0));
    }
    check_boxes(file, expected, 20);
  }
}

TEST_CASE("a lossless JPEG file gives its pixels") {
  const Image picture = speckled(20, 30);
  check_boxes(compress(picture, TJSAMP_444, {{TJPARAM_LOSSLESS, 1}}), picture, 5);
}

TEST_CASE("sound files never fall back on libjpeg's Huffman decoder") {
  for (const Settings& settings : sequential_codings) {
    const std::string file = compress(speckled(70, 90), TJSAMP_420, settings);
    jpeg_decompress_struct info{};
    jpeg_error_mgr errors{};
    info.err = jpeg_std_error(&errors);
    jpeg_create_decompress(&info);
    jpeg_mem_src(&info, reinterpret_cast<const JOCTET*>(file.data()), file.size());
    jpeg_read_header(&info, TRUE);
    jpeg_start_decompress(&info);
    JBLOCK block{};
    std::vector<JBLOCKROW> blocks(info.blocks_in_MCU, &block);
    detail::HuffmanScan scan(info);
    const std::size_t units = std::size_t{info.MCUs_per_row} * info.MCU_rows_in_scan;
    for (std::size_t unit = 0; unit < units; ++unit)
      CHECK_NOTHROW(scan.decode(unit, blocks.data()));
    CHECK_THROWS_AS(scan.decode(units + 100, blocks.data()), detail::IrregularScan);
    jpeg_destroy_decompress(&info);
  }
}

TEST_CASE("damaged coded data gives what libjpeg makes of it, in every box") {
  Random random(1);
  int compared = 0;
  for (const Settings& settings : sequential_codings) {
    const std::string sound = compress(speckled(40, 56), TJSAMP_420, settings);
    const std::size_t start = sound.find("\xff\xda") + 14;
    for (int round = 0; round < 100; ++round) {
      CAPTURE(settings, round);
      std::string file = sound;
      const std::size_t at = start + random.below(sound.size() - start - 2);
      if (round % 4 == 0) {
        file.erase(at, random.below(sound.size() - 2 - at));
      } else {
        file[at] = static_cast<char>(round % 4 == 1 ? 0xff : random.next());
      }
      const auto expected = reference(file);
      if (!expected) continue;
      check_boxes(file, *expected, 3);
      ++compared;
    }
  }
  CHECK(compared > 300);
}

TEST_CASE("a cut-off JPEG file is refused before any box is chosen") {
  const std::string thumbnail = compress(speckled(8, 8), TJSAMP_420);
  for (const auto* codings : {&sequential_codings, &other_codings}) {
    for (const Settings& settings : *codings) {
      const std::string file =
          with_segment(compress(speckled(24, 40), TJSAMP_420, settings), '\xe2', thumbnail);
      std::vector<std::size_t> sizes{6 + thumbnail.size(), file.rfind("\xff\xda"), file.size() - 3};
      for (std::size_t size = 2; size < file.size() - 3; size += 29) sizes.push_back(size);
      for (const std::size_t size : sizes) {
        CAPTURE(settings, size);
        check_refused([&] { encoded(file.substr(0, size)); },
                      {"picture: ", "ends early", std::to_string(size) + " bytes"});
      }
    }
  }
}

TEST_CASE("bytes around a JPEG file's segments, or a lost end marker, change no pixel") {
  const std::string file = compress(speckled(24, 40), TJSAMP_420);
  const std::size_t tables = file.find("\xff\xdb");
  for (const std::string& variant :
       {file + std::string(5000, '\0'), file + "a video follows", file + file.substr(0, 700),
        file.substr(0, file.size() - 2), std::string(file).insert(tables, "stray"),
        std::string(file).insert(tables, "\xff\xff"),
        with_segment(file, '\xe1', std::string("Exif\0\0MM", 8))}) {
    check_boxes(variant, reference(file).value(), 5);
  }
}

TEST_CASE("nothing of a JPEG file stays for the next one") {
  const Image picture = speckled(24, 40);
  const std::string plain = compress(picture, TJSAMP_420);
  // Such segments become an application's. Without its Huffman tables, a file has the usual.
  const auto without = [&](const char* marker) {
    std::string file = plain;
    for (auto at = file.find(marker); at != std::string::npos; at = file.find(marker))
      file[at + 1] = '\xe9';
    return file;
  };
  for (const Settings& settings : {Settings{{TJPARAM_LOSSLESS, 1}}, sequential_codings[1],
                                   sequential_codings[3], other_codings[1], other_codings[4]}) {
    CAPTURE(settings);
    const std::string before = compress(picture, TJSAMP_444, settings);
    encoded(before).decode();
    CHECK(encoded(without("\xff\xc4")).decode().pixels == reference(plain).value().pixels);
    encoded(before).decode();
    check_refused([&] { encoded(without("\xff\xdb")).decode(); }, {"Quantization table"});
  }
}

TEST_CASE("a JPEG file of endless scans is refused") {
  std::string file = compress(speckled(8, 8), TJSAMP_444, {{TJPARAM_PROGRESSIVE, 1}});
  const std::size_t last = file.rfind("\xff\xda");
  const std::string scan = file.substr(last, file.size() - 2 - last);
  for (int i = 0; i < 500; ++i) file.insert(last, scan);
  check_refused([&] { encoded(file).decode(); }, {"over 500 scans"});
}

TEST_CASE("fast decoding halves a box while it stays large enough") {
  // Each channel rises evenly, so a shrunken pixel is the one at the middle of its square.
  Image ramp{.height = 200, .width = 250, .channels = 3};
  for (int at = 0; at < 200 * 250; ++at) {
    for (const int value : {at / 250, at % 250, 128}) ramp.pixels.push_back(value);
  }
  const Box box{.top = 16, .left = 72, .height = 160, .width = 176};
  for (const int subsampling : {TJSAMP_444, TJSAMP_422, TJSAMP_420, TJSAMP_411}) {
    const std::string file = compress(ramp, subsampling, {{TJPARAM_QUALITY, 100}});
    CHECK(same(encoded(file).decode(box, 10, 10), encoded(file).decode(box)));
    for (const auto& [least, shrink] : {std::array{0, 1}, {81, 1}, {80, 2}, {40, 4}, {1, 8}}) {
      CAPTURE(subsampling, least);
      Image expected{.height = box.height / shrink, .width = box.width / shrink, .channels = 3};
      for (int at = 0; at < expected.height * expected.width; ++at) {
        const int y = box.top + (at / expected.width * shrink) + (shrink / 2);
        const int x = box.left + (at % expected.width * shrink) + (shrink / 2);
        for (const int value : {y, x, 128}) expected.pixels.push_back(value);
      }
      const Image fast = encoded(file, Decoding::fast).decode(box, least, least);
      CHECK(mean_difference(fast, expected) < 1 + (shrink / 2.0));
    }
    Random random(subsampling);
    for (int i = 0; i < 50; ++i) {
      const Box any = random_box(200, 250, random);
      const Image fast = encoded(file, Decoding::fast).decode(any, 5, 9);
      REQUIRE(fast.height >= std::min(5, any.height));
      REQUIRE(fast.width >= std::min(9, any.width));
      REQUIRE(std::ssize(fast.pixels) == fast.height * fast.width * 3);
    }
  }
}

}  // namespace
}  // namespace millrace::testing
