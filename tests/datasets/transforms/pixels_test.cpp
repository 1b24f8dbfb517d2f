#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <millrace/datasets/transforms.hpp>

#include "datasets/helpers.hpp"
#include "datasets/transforms/reference.hpp"

namespace millrace::testing {
namespace {

Image picture_of(const Line& line) {
  return picture(line.whole(0), line.whole(1), line.whole(2));
}

/// TrivialAugmentWide's, and then their negatives.
std::vector<double> magnitudes_of(detail::Operation operation) {
  for (const Line& line : torchvision("trivial")) {
    if (line.operation(0) != operation) continue;
    std::vector<double> magnitudes;
    for (int negative = 0; negative <= line.whole(1); ++negative) {
      for (std::size_t i = 2; i < line.words.size(); ++i) {
        magnitudes.push_back(negative == 1 ? -line.real(i) : line.real(i));
      }
    }
    return magnitudes;
  }
  return {0};
}

TEST_CASE("resize and flip give Pillow's bytes") {
  const EachInstructionSet each;
  for (const Line& line : torchvision("resize")) {
    CAPTURE(line.words);
    const Image result = resize(picture_of(line), line.whole(3), line.whole(4));
    CHECK(result.height == line.whole(3));
    CHECK(result.width == line.whole(4));
    CHECK(checksum(result) == line.whole(5));
    Image image = picture_of(line);
    const auto bicubic = [&] {
      return checksum(resize(image, result.height, result.width, Interpolation::bicubic));
    };
    CHECK(bicubic() == line.whole(6));
    for (auto& level : image.pixels) level = 255 * (level / 16 % 2);
    CHECK(bicubic() == line.whole(7));
  }
  for (const Line& line : torchvision("flip")) {
    CAPTURE(line.words);
    CHECK(checksum(flip(picture_of(line))) == line.whole(3));
  }
}

TEST_CASE("Resize and CenterCrop round and pad as torchvision's do") {
  const auto [interpolation, column] =
      GENERATE(std::pair(Interpolation::bilinear, 4), std::pair(Interpolation::bicubic, 5));
  for (const Line& line : torchvision("evaluation")) {
    CAPTURE(line.words);
    const Resize resize{static_cast<int>(line.whole(2)), interpolation};
    const CenterCrop crop{static_cast<int>(line.whole(3))};
    const Image image = picture(line.whole(0), line.whole(1), 3);
    Random random(0);
    CHECK(checksum(crop(resize(image, random), random)) == line.whole(column));
    CHECK(checksum(decode_image(raw_record(image), {resize, crop}, random)) == line.whole(column));
  }
}

TEST_CASE("RandomResizedCrop resizes its box with its interpolation") {
  const RandomResizedCrop transform{.size = 20, .interpolation = Interpolation::bicubic};
  const Image image = picture(53, 75, 3);
  Random random(4);
  Random twin(4);
  const Image box = crop(image, transform.draw(53, 75, twin));
  CHECK(same(transform(image, random), resize(box, 20, 20, Interpolation::bicubic)));
}

TEST_CASE("RandomResizedCrop takes a width, and resizes as a tensor") {
  const bool antialias = GENERATE(false, true);
  const RandomResizedCrop transform{
      .size = 20, .width = 9, .arithmetic = Arithmetic::tensor, .antialias = antialias};
  const Resize alike{
      .size = 20, .width = 9, .arithmetic = Arithmetic::tensor, .antialias = antialias};
  const Image image = picture(53, 75, 3);
  Random random(4);
  Random twin(4);
  CHECK(same(transform(image, random), alike(crop(image, transform.draw(53, 75, twin)), twin)));
}

TEST_CASE("every operation gives torchvision's bytes at every magnitude") {
  const EachInstructionSet each;
  const auto shapes = torchvision("shape");
  for (const Line& line : torchvision("operation")) {
    const auto interpolation =
        line.words[1] == "nearest" ? Interpolation::nearest : Interpolation::bilinear;
    const auto magnitudes = magnitudes_of(line.operation(0));
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      CAPTURE(line.words[0], line.words[1], shapes[i].words);
      const Image original = picture_of(shapes[i]);
      std::int64_t sum = 0;
      for (const double magnitude : magnitudes) {
        Image image = original;
        detail::augment(image, {line.operation(0), magnitude}, {interpolation});
        sum = checksum(image, sum);
      }
      CHECK(sum == line.whole(2 + i));
    }
  }
}

TEST_CASE("a crop is black outside the image") {
  const Image image{.height = 2, .width = 2, .pixels = {1, 2, 3, 4}};
  using Bytes = std::vector<std::uint8_t>;
  CHECK(crop(image, {-1, 1, 3, 2}).pixels == Bytes{0, 0, 2, 0, 4, 0});
  CHECK(crop(image, {1, -1, 2, 2}).pixels == Bytes{0, 3, 0, 0});
  const int far = std::numeric_limits<int>::max();
  CHECK(crop(image, {far, far, 1, 2}).pixels == Bytes{0, 0});
  CHECK(crop(image, {-far, 0, 2, 1}).pixels == Bytes{0, 0});
}

TEST_CASE("every transform keeps the label and the channels") {
  const Transform transform = GENERATE(
      as<Transform>(), Resize{9}, CenterCrop{9}, RandomCrop{9, 2}, RandomResizedCrop{9}, Flip{1},
      AutoAugment{}, TrivialAugmentWide{Interpolation::bilinear},
      RandAugment{.arithmetic = Arithmetic::tensor}, ColorJitter{{0, 2}, {0, 2}, {0, 2}, {0, 0.5}});
  const Image image = picture(12, 17, GENERATE(1, 3));
  Random random(1);
  for (int i = 0; i < 60; ++i) {
    const Image result = transform(image, random);
    REQUIRE(result.label == image.label);
    REQUIRE(std::ssize(result.pixels) == result.height * result.width * image.channels);
  }
}

TEST_CASE("a setting out of range is refused") {
  const auto refused = [](const Transform& transform, const std::vector<std::string>& parts) {
    const Image image = picture(8, 3000, 3);
    Random random(0);
    check_refused([&] { transform(image, random); }, parts);
    check_refused([&] { decode_image(raw_record(image), {transform}, random); }, parts);
  };
  refused(Resize{}, {"Resize", "at least 1"});
  refused(Resize{1000}, {"Resize", "375000x1000", "limit"});
  refused(TrivialAugmentWide{Interpolation::bicubic}, {"nearest or bilinear"});
  refused(CenterCrop{-3}, {"CenterCrop", "at least 1"});
  refused(CenterCrop{2'000'000'000}, {"CenterCrop", "limit"});
  refused(RandomCrop{13, 2}, {"RandomCrop", "does not fit", "3000x8"});
  refused(RandomCrop{4, -1}, {"RandomCrop", "padding"});
  refused(RandomResizedCrop{}, {"RandomResizedCrop", "at least 1"});
  refused(RandomResizedCrop{.size = 4, .least_area = 2}, {"least_area"});
  refused(RandomResizedCrop{.size = 4, .least_ratio = 0}, {"least_ratio"});
  refused(Resize{.size = 8, .width = -1}, {"Resize", "at least 1"});
  refused(Resize{.size = 8, .max_size = 8}, {"Resize", "max_size must be over"});
  refused(Resize{.size = 8, .width = 8, .max_size = 9}, {"Resize", "not both"});
  refused(Resize{.max_size = 100}, {"Resize", "empty"});
  refused(CenterCrop{3, -1}, {"CenterCrop", "at least 1"});
  refused(RandomCrop{.size = 4, .width = 3001}, {"RandomCrop", "3001x4", "does not fit"});
  refused(RandomCrop{.size = 4, .sides = std::array{0, 0, -2, 0}}, {"RandomCrop", "-2"});
  refused(TrivialAugmentWide{.bins = 1}, {"TrivialAugmentWide", "2 bins"});
  refused(RandAugment{.operations = -1}, {"RandAugment", "-1 operations"});
  refused(RandAugment{.magnitude = 31}, {"RandAugment", "0 to 30"});
  refused(ColorJitter{.contrast = {-1, 1}}, {"ColorJitter", "contrast"});
  refused(ColorJitter{.saturation = {2, 1}}, {"ColorJitter", "saturation"});
  refused(ColorJitter{.hue = {0, 0.6}}, {"ColorJitter", "hue", "0.5"});
  refused(Flip{1.5}, {"Flip", "1.5"});
  refused(Flip{std::nan("")}, {"Flip", "nan"});
}

TEST_CASE("an image that contradicts itself is refused") {
  Random random(0);
  check_refused([] { resize({.height = 2, .width = 3, .pixels = {1}}, 4, 4); }, {"6 bytes, not 1"});
  check_refused([] { flip({}); }, {"flip", "empty"});
  check_refused([] { crop({.height = 1, .width = 1, .channels = 5}, {0, 0, 1, 1}); }, {"not 5"});
  check_refused([&] { AutoAugment{}(picture(2, 2, 4), random); }, {"1 or 3 channels"});
}

}  // namespace
}  // namespace millrace::testing
