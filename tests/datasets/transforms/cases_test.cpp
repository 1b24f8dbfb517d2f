// Compares with what cases.py writes or prints.

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <map>
#include <numeric>
#include <set>
#include <string>

#include <catch2/catch_test_macros.hpp>
#include <fmt/format.h>

#include <millrace/datasets/augment/policies.hpp>
#include <millrace/datasets/transforms.hpp>

#include "datasets/transforms/chi_square.hpp"
#include "datasets/transforms/reference.hpp"
#include "support/files.hpp"

namespace millrace::testing {
namespace {

Colour colour_at(const Line& line, int at) {
  Colour colour{};
  for (int c = 0; c < 3; ++c) colour[c] = line.whole(at + c);
  return colour;
}

Transform transform_of(const Line& line) {
  const std::string& name = line.words.at(0);
  const auto arithmetic = std::map<std::string, Arithmetic>{
      {"pillow", Arithmetic::pillow},
      {"tensor", Arithmetic::tensor},
      {"pillow_13",
       Arithmetic::pillow_13}}.at(line.words.at(1));
  const auto number = [&](int at) -> int { return line.whole(at); };
  if (name == "VerticalFlip") return Flip{.probability = 1, .vertical = true};
  if (name == "CenterCrop") return CenterCrop{number(2), number(3)};
  const auto interpolation = std::map<std::string, Interpolation>{
      {"nearest", Interpolation::nearest},
      {"bilinear", Interpolation::bilinear},
      {"bicubic",
       Interpolation::bicubic}}.at(line.words.at(2));
  if (name == "Resize") {
    return Resize{number(4), interpolation, number(5), number(6), arithmetic, number(3) == 1};
  }
  const detail::Augmentation augmentation{line.operation(0), std::stod(line.words.at(3))};
  const detail::Rendering rendering{interpolation, colour_at(line, 4), arithmetic};
  return [=](Image image, Random&) {
    augment(image, augmentation, rendering);
    return image;
  };
}

/// The transform's result, which must be the same when it is fused with reading the image.
Image result_of(const Transform& transform, const Image& image, int seed = 0) {
  Random random(seed);
  Random twin(seed);
  Record record = raw_record(image);
  record.pixel_reading.keeps_grey = true;
  Image result = transform(image, random);
  REQUIRE(same(decode_image(record, {transform}, twin), result));
  return result;
}

void check_space(const Line& line) {
  const bool v2 = line.whole(1) == 1;
  const int bins = line.whole(2);
  const int first = line.whole(3);
  const int count = line.whole(4);
  CAPTURE(line.words[0], v2, bins, first);
  Distribution expected;
  for (std::size_t at = 5; at < line.words.size(); at += 2 + count) {
    for (int i = 0; i < count; ++i) {
      const double magnitude = std::stod(line.words.at(at + 2 + i));
      for (const double value : {magnitude, line.whole(at + 1) == 1 ? -magnitude : magnitude}) {
        expected[outcome_of({line.operation(at), value})] += 0.5 / 14 / count;
      }
    }
  }
  check_draws(expected, 2000 * count, [&](Random& random) {
    return outcome_of(
        line.words[0] == "RandAugment"
            ? detail::draw(RandAugment{.magnitude = first, .bins = bins, .v2 = v2}, 331, 32, random)
            : detail::draw(TrivialAugmentWide{.bins = bins, .v2 = v2}, random));
  });
}

TEST_CASE("each argument gives torchvision's bytes, on Pillow images and on tensors") {
  const EachInstructionSet each;
  for (const Line& line : torchvision("case")) {
    CAPTURE(line.words);
    const Image image = picture(line.whole(1), line.whole(2), line.whole(3));
    CHECK(checksum(result_of(transform_of(line.from(4)), image)) == line.whole(0));
  }
}

TEST_CASE("RandomCrop pads as torchvision's does, and takes the same crops") {
  for (const Line& line : torchvision("crops")) {
    CAPTURE(line.words);
    const auto number = [&](int at) -> int { return line.whole(at); };
    const Image image = picture(number(2), number(3), number(4));
    const RandomCrop crop{.size = number(5),
                          .width = number(6),
                          .sides = std::array{number(7), number(8), number(9), number(10)},
                          .pad_if_needed = number(11) == 1,
                          .fill = colour_at(line, 12),
                          .padding_mode = static_cast<PaddingMode>(number(15)),
                          .v2 = number(16) == 1};
    std::set<std::int64_t> sums;
    for (int seed = 0; seed < 500; ++seed) sums.insert(checksum(result_of(crop, image, seed)));
    CHECK(std::ssize(sums) == line.whole(0));
    CHECK(std::reduce(sums.begin(), sums.end()) == line.whole(1));
  }
}

TEST_CASE("RandAugment and TrivialAugmentWide draw what torchvision's v1 and v2 draw") {
  for (const Line& line : torchvision("space")) check_space(line);
}

/// The line has its shape, and its pixels follow on the standard input.
Image read_image(const Line& line) {
  Image image = picture(line.whole(1), line.whole(2), line.whole(3));
  REQUIRE(std::cin.read(reinterpret_cast<char*>(image.pixels.data()), image.pixels.size()));
  return image;
}

struct Tally {
  std::int64_t bytes = 0;
  std::int64_t different = 0;
  int largest = 0;

  void add(const Image& ours, const Image& theirs) {
    REQUIRE(ours.height == theirs.height);
    REQUIRE(ours.width == theirs.width);
    bytes += std::ssize(ours.pixels);
    for (std::size_t i = 0; i < ours.pixels.size(); ++i) {
      const int difference = std::abs(ours.pixels[i] - theirs.pixels[i]);
      different += difference > 0 ? 1 : 0;
      largest = std::max(largest, difference);
    }
  }
};

// Reads what `cases.py --photographs` prints.
TEST_CASE("each argument gives torchvision's bytes for real photographs", "[.peer_cases]") {
  test_data("imagenet-sample");
  std::map<std::string, Tally> tallies;
  Image image;
  std::string text;
  while (std::getline(std::cin, text) && text != "end") {
    const Line line = line_of(text);
    if (line.words.at(0) == "space") {
      check_space(line.from(1));
    } else if (line.words[0] == "image") {
      image = read_image(line);
    } else {
      CAPTURE(text, image.height, image.width);
      const Line words = line.from(4);
      std::string name = words.words[0] + ' ' + words.words[1];
      if (words.words.size() > 4) name += ' ' + words.words[2];
      tallies[name].add(result_of(transform_of(words), image), read_image(line));
    }
  }
  REQUIRE(text == "end");
  for (const auto& [name, tally] : tallies) {
    fmt::print("{}: {} of {} bytes differ, by up to {}\n", name, tally.different, tally.bytes,
               tally.largest);
    CAPTURE(name);
    CHECK(tally.different == 0);
  }
}

}  // namespace
}  // namespace millrace::testing
