#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <millrace/datasets/transforms.hpp>

#include "datasets/helpers.hpp"
#include "datasets/transforms/reference.hpp"
#include "support/files.hpp"

namespace millrace::testing {
namespace {

Record file_record(const std::string& bytes, const std::string& name = "") {
  return {.bytes = std::as_bytes(std::span(bytes)), .label = 7, .name = name};
}

/// Checks that reading only a part changes neither the bytes nor the draws.
void check_fusing(const Record& record) {
  const std::vector<std::vector<Transform>> lists = {
      {RandomResizedCrop{24}, Flip{}, TrivialAugmentWide{Interpolation::bilinear}},
      {RandomCrop{16, 20}, Flip{}, AutoAugment{}},
      {RandomResizedCrop{.size = 24, .interpolation = Interpolation::bicubic}},
      {RandomCrop{.size = 16, .padding = 20, .fill = {9, 90, 200}}},
      {RandomCrop{.size = 16, .padding = 20, .fill = {9, 9, 9}}},
      {RandomCrop{.size = 60,
                  .padding = 3,
                  .width = 7,
                  .pad_if_needed = true,
                  .padding_mode = PaddingMode::reflect}},
      {RandomResizedCrop{.size = 24, .width = 9, .arithmetic = Arithmetic::tensor}},
      {Resize{.size = 30, .width = 50, .arithmetic = Arithmetic::pillow_13}, CenterCrop{9, 30}},
      {Resize{19, Interpolation::nearest}, CenterCrop{9, 30}},
      {Resize{.size = 70, .width = 31, .arithmetic = Arithmetic::tensor}, CenterCrop{33, 8}},
      {Resize{.size = 19,
              .interpolation = Interpolation::bicubic,
              .arithmetic = Arithmetic::tensor,
              .antialias = false},
       CenterCrop{9}},
      {Resize{19, Interpolation::bicubic}, CenterCrop{9}},
      {Resize{70, Interpolation::bicubic}, CenterCrop{33}},
      {RandomCrop{1}},
      {CenterCrop{9}},
      {CenterCrop{60}},
      {Resize{19}, CenterCrop{14}, Flip{}},
      {Resize{70}, CenterCrop{33}},
      {Resize{20}, CenterCrop{25}},
      {Resize{3}, CenterCrop{2}},
      {Resize{11}, RandomCrop{8}},
      {Flip{}, CenterCrop{5}},
  };
  const Image whole = decode_image(record);
  REQUIRE(whole.channels == 3);
  REQUIRE(whole.label == 7);
  for (std::size_t list = 0; list < lists.size(); ++list) {
    for (int seed = 0; seed < (list < 7 ? 20 : 2); ++seed) {
      CAPTURE(list, seed);
      Random random(seed);
      Image expected = whole;
      for (const auto& transform : lists[list]) expected = transform(std::move(expected), random);
      Random twin(seed);
      REQUIRE(same(decode_image(record, lists[list], twin), expected));
      REQUIRE(twin.next() == random.next());
    }
  }
}

TEST_CASE("decoding only what the first transforms need changes nothing") {
  const auto [height, width] = GENERATE(std::pair(53, 75), std::pair(90, 41), std::pair(1, 1),
                                        std::pair(430, 4), std::pair(2, 90));
  CAPTURE(height, width);
  for (const int channels : {1, 3, 4}) check_fusing(raw_record(picture(height, width, channels)));
  check_fusing(file_record(jpeg(picture(height, width, 3))));
  check_fusing(file_record(png(picture(height, width, 3))));
}

TEST_CASE("raw pixels become RGB") {
  const auto rgb = [](int channels) {
    Image image{.height = 1, .width = 2, .channels = channels, .pixels = {1, 2, 3, 4, 5, 6, 7, 8}};
    image.pixels.resize(2 * channels);
    return decode_image(raw_record(image)).pixels;
  };
  using Bytes = std::vector<std::uint8_t>;
  CHECK(rgb(1) == Bytes{1, 1, 1, 2, 2, 2});
  CHECK(rgb(2) == Bytes{1, 1, 1, 3, 3, 3});
  CHECK(rgb(3) == Bytes{1, 2, 3, 4, 5, 6});
  CHECK(rgb(4) == Bytes{1, 2, 3, 5, 6, 7});
}

TEST_CASE("keeps_grey keeps only raw pixels of one channel as they are") {
  const auto channels_of = [](Record record) {
    record.pixel_reading.keeps_grey = true;
    return decode_image(record).channels;
  };
  CHECK(channels_of(raw_record(picture(4, 5, 1))) == 1);
  CHECK(channels_of(raw_record(picture(4, 5, 2))) == 3);
  CHECK(channels_of(file_record(png(picture(4, 5, 1)))) == 3);
}

TEST_CASE("a sliver is evaluated without being resized whole") {
  const Image sliver{.height = 1, .width = 9000, .pixels = std::vector<std::uint8_t>(9000, 50)};
  Random random(0);
  const Image result = decode_image(raw_record(sliver), {Resize{232}, CenterCrop{224}}, random);
  CHECK(result.pixels == std::vector<std::uint8_t>(224 * 224 * 3, 50));
}

TEST_CASE("fast decoding gives nearly the same picture") {
  const std::string file = jpeg(resize(picture(20, 30, 3), 401, 603));
  const std::vector<std::vector<Transform>> lists = {
      {RandomResizedCrop{40}}, {Resize{48}, CenterCrop{40}}, {Resize{50}}, {CenterCrop{40}}};
  for (const auto& list : lists) {
    Random random(2);
    Random twin(2);
    const Image exact = decode_image(file_record(file), list, random);
    const Image fast = decode_image(file_record(file), list, twin, Decoding::fast);
    REQUIRE(fast.height == exact.height);
    REQUIRE(fast.width == exact.width);
    double difference = 0;
    for (std::size_t i = 0; i < exact.pixels.size(); ++i) {
      difference += std::abs(exact.pixels[i] - fast.pixels[i]);
    }
    CHECK(difference / exact.pixels.size() < 5);
  }
}

TEST_CASE("a lambda is a transform, and gets the sample's generator") {
  const Image image = picture(4, 4, 3);
  const Transform mark = [](Image marked, Random& random) {
    marked.pixels[0] = random.below(256);
    return marked;
  };
  Random random(9);
  CHECK(decode_image(raw_record(image), {mark}, random).pixels[0] == Random(9).below(256));
}

TEST_CASE("an error names the record, once") {
  const auto refused = [](Record record, const Transform& transform, const std::string& start) {
    record.name = "cats/a.jpg";
    Random random(0);
    try {
      decode_image(record, {transform}, random);
      FAIL("nothing was thrown");
    } catch (const InputError& error) {
      const std::string message = error.what();
      CAPTURE(message);
      CHECK(message.starts_with("cats/a.jpg: " + start));
      CHECK(message.rfind("cats/a.jpg") == 0);
    }
  };
  const Image image = picture(40, 40, 3);
  Record short_of_bytes = raw_record(image);
  short_of_bytes.bytes = short_of_bytes.bytes.first(100);
  refused(short_of_bytes, Flip{}, "an image of 40x40 with 3 channels needs 4800 bytes, not 100");
  refused(raw_record(image), RandomCrop{41}, "RandomCrop");
  refused(raw_record(image), {}, "a transform in the list is empty");
  refused(raw_record(image), [](const Image&, Random&) { return Image{}; }, "a transform's result");
  const std::string file = jpeg(image);
  refused(file_record(file.substr(0, file.size() - 200)), RandomCrop{1, 1000}, "");
  refused(file_record(""), CenterCrop{4}, "");
}

// Reads what `reference.py --evaluate` prints.
TEST_CASE("the evaluation transform gives torchvision's bytes for real photographs", "[.peers]") {
  const auto files = std::filesystem::recursive_directory_iterator(test_data("imagenet-sample"));
  auto left = std::count_if(begin(files), end(files),
                            [](const auto& file) { return file.path().extension() == ".JPEG"; });
  REQUIRE(left > 0);
  for (std::string path; std::getline(std::cin, path); --left) {
    for (const auto interpolation : {Interpolation::bilinear, Interpolation::bicubic}) {
      Image expected{.height = 224, .width = 224, .channels = 3, .label = 7};
      expected.pixels.resize(224 * 224 * 3);
      std::cin.read(reinterpret_cast<char*>(expected.pixels.data()), expected.pixels.size());
      Random random(0);
      CAPTURE(path);
      CHECK(same(decode_image(file_record(read_text(path), path),
                              {Resize{232, interpolation}, CenterCrop{224}}, random),
                 expected));
    }
  }
  CHECK(left == 0);
}

}  // namespace
}  // namespace millrace::testing
