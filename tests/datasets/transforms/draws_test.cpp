// The seeds are fixed, so these statistical tests give the same answer on every run.

#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <millrace/datasets/augment/policies.hpp>
#include <millrace/datasets/transforms.hpp>

#include "datasets/transforms/chi_square.hpp"
#include "datasets/transforms/reference.hpp"

namespace millrace::testing {
namespace {

/// What becomes of the choice that starts at word `at`, with each result's chance.
std::array<std::pair<detail::Augmentation, double>, 3> results_of(const Line& pair, int at) {
  const double chance = pair.real(at + 1);
  const double magnitude = pair.real(at + 3);
  return {{{{}, 1 - chance},
           {{pair.operation(at), magnitude}, chance / 2},
           {{pair.operation(at), pair.whole(at + 2) == 1 ? -magnitude : magnitude}, chance / 2}}};
}

TEST_CASE("AutoAugment draws torchvision's pairs, chances, magnitudes and signs") {
  const int policy = GENERATE(0, 1, 2);
  const std::string name = std::array{"imagenet", "cifar10", "svhn"}[policy];
  CAPTURE(name);
  Distribution expected;
  for (const Line& pair : torchvision("pair")) {
    if (pair.words[0] != name) continue;
    for (const auto& [first, one] : results_of(pair, 1)) {
      for (const auto& [second, other] : results_of(pair, 5)) {
        if (one * other > 0) expected[outcome_of(first, second)] += one * other / 25;
      }
    }
  }
  check_draws(expected, 50'000, [&](Random& random) {
    const auto [first, second] =
        detail::draw(AutoAugment{static_cast<AutoAugment::Policy>(policy)}, 331, 32, random);
    return outcome_of(first, second);
  });
}

TEST_CASE("TrivialAugmentWide draws torchvision's operations, magnitudes and signs") {
  Distribution expected;
  const auto lines = torchvision("trivial");
  for (const Line& line : lines) {
    const double share = 0.5 / lines.size() / (line.words.size() - 2);
    for (std::size_t i = 2; i < line.words.size(); ++i) {
      const double magnitude = line.real(i);
      expected[outcome_of({line.operation(0), magnitude})] += share;
      expected[outcome_of({line.operation(0), line.whole(1) == 1 ? -magnitude : magnitude})] +=
          share;
    }
  }
  check_draws(expected, 50'000, [](Random& random) {
    return outcome_of(detail::draw(TrivialAugmentWide{}, random));
  });
}

TEST_CASE("the augmenting transforms apply what they draw") {
  const Image original = picture(20, 27, 3);
  const auto interpolation = GENERATE(Interpolation::nearest, Interpolation::bilinear);
  const AutoAugment automatic{AutoAugment::Policy::svhn, interpolation};
  Random random(3);
  Random twin(3);
  for (int i = 0; i < 50; ++i) {
    Image image = original;
    for (const auto& drawn : detail::draw(automatic, 20, 27, twin)) {
      augment(image, drawn, {interpolation});
    }
    augment(image, detail::draw(TrivialAugmentWide{}, twin), {interpolation});
    REQUIRE(same(TrivialAugmentWide{interpolation}(automatic(original, random), random), image));
  }
}

TEST_CASE("RandAugment and ColorJitter apply what they draw, as they are told to") {
  const Image original = picture(20, 27, 3);
  const detail::Rendering rendering{
      Interpolation::bilinear, {1, 2, 3}, GENERATE(Arithmetic::pillow, Arithmetic::tensor)};
  const RandAugment several{
      3, 20, 31, rendering.interpolation, rendering.fill, rendering.arithmetic};
  const ColorJitter jitter{{0.5, 1.5}, {0.5, 1.5}, {0.5, 1.5}, {-0.2, 0.2}, rendering.arithmetic};
  Random random(3);
  Random twin(3);
  for (int i = 0; i < 30; ++i) {
    Image image = original;
    for (int k = 0; k < 3; ++k) augment(image, detail::draw(several, 20, 27, twin), rendering);
    for (const auto& drawn : detail::draw(jitter, twin)) augment(image, drawn, rendering);
    REQUIRE(same(jitter(several(original, random), random), image));
  }
}

TEST_CASE("ColorJitter takes every order equally often, and values evenly from its ranges") {
  using enum detail::Operation;
  const ColorJitter jitter{{0, 2}, {1, 3}, {0.5, 2.5}, {-0.5, 0.25}};
  Distribution orders;
  std::array order{brightness, color, contrast, hue};
  const auto outcome = [](const auto& operations) {
    Outcome numbers{};
    for (int i = 0; i < 4; ++i) numbers[i] = static_cast<double>(operations[i]);
    return numbers;
  };
  for (int i = 0; i < 24; ++i, std::ranges::next_permutation(order))
    orders[outcome(order)] = 1.0 / 24;
  check_draws(orders, 10'000, [&](Random& random) {
    std::ranges::transform(detail::draw(jitter, random), order.begin(),
                           &detail::Augmentation::operation);
    return outcome(order);
  });

  Distribution quarters;
  for (int i = 0; i < 256; ++i)
    quarters[outcome(std::array{i % 4, i / 4 % 4, i / 16 % 4, i / 64})] = 1.0 / 256;
  check_draws(quarters, 20'000, [&](Random& random) {
    auto drawn = detail::draw(jitter, random);
    std::ranges::sort(drawn, {}, &detail::Augmentation::operation);
    const auto quarter = [](double value, const std::array<double, 2>& range) {
      return std::floor(4 * (value - range[0]) / (range[1] - range[0]));
    };
    return Outcome{quarter(1 + drawn[0].magnitude, jitter.brightness),
                   quarter(1 + drawn[1].magnitude, jitter.saturation),
                   quarter(1 + drawn[2].magnitude, jitter.contrast),
                   quarter(drawn[3].magnitude, jitter.hue)};
  });
}

TEST_CASE("ColorJitter skips a neutral range") {
  const Image image = picture(20, 27, 3);
  Random random(0);
  CHECK(same(ColorJitter{}(image, random), image));
  // Pillow's HSV loses levels, even if the hue does not move.
  CHECK_FALSE(same(ColorJitter{.hue = {0, 1e-6}}(image, random), image));
}

TEST_CASE("Flip flips as often as it is told") {
  const Image image{.height = 1, .width = 2, .pixels = {0, 1}};
  check_draws({{{0}, 0.75}, {{1}, 0.25}}, 10'000, [&](Random& random) {
    return Outcome{static_cast<double>(Flip{0.25}(image, random).pixels[0])};
  });
}

TEST_CASE("RandomCrop takes every place in the padded image equally often") {
  const Image image{.height = 2, .width = 3, .pixels = {1, 2, 3, 4, 5, 6}};
  const auto levels = [](const Image& square) {
    Outcome outcome{};
    std::ranges::copy(square.pixels, outcome.begin());
    return outcome;
  };
  Distribution expected;
  for (int top = -1; top <= 1; ++top) {
    for (int left = -1; left <= 2; ++left)
      expected[levels(crop(image, {top, left, 2, 2}))] = 1.0 / 12;
  }
  check_draws(expected, 10'000,
              [&](Random& random) { return levels(RandomCrop{2, 1}(image, random)); });
}

/// The bins of reference.py.
int tenth_of(const std::string& measure, const Box& box, int height, int width) {
  if (measure == "area") return 10 * box.height * box.width / ((height * width) + 1);
  if (measure == "ratio") return std::clamp((14 * box.width / box.height) - 10, 0, 9);
  if (measure == "top") return ((10 * box.top) + 5) / (height - box.height + 1);
  return ((10 * box.left) + 5) / (width - box.width + 1);
}

TEST_CASE("RandomResizedCrop's boxes have torchvision's areas, ratios and places") {
  for (const Line& line : torchvision("boxes")) {
    const int height = line.whole(0);
    const int width = line.whole(1);
    std::array<int, 10> counts{};
    Random random(11);
    for (int i = 0; i < 10'000; ++i) {
      const Box box = RandomResizedCrop{8}.draw(height, width, random);
      ++counts.at(tenth_of(line.words[2], box, height, width));
    }
    // Of two samples of one size.
    double chi_square = 0;
    for (int bin = 0; bin < 10; ++bin) {
      const double theirs = line.whole(3 + bin);
      chi_square += std::pow(counts[bin] - theirs, 2) / std::max(counts[bin] + theirs, 1.0);
    }
    CAPTURE(line.words, counts);
    CHECK(chi_square < chi_square_limit(9));
  }
}

TEST_CASE("RandomResizedCrop falls back to torchvision's central box") {
  Random random(0);
  for (const Line& line : torchvision("fallback")) {
    CAPTURE(line.words);
    const Box box = RandomResizedCrop{8}.draw(line.whole(0), line.whole(1), random);
    CHECK(std::vector<std::int64_t>{box.top, box.left, box.height, box.width} ==
          std::vector{line.whole(2), line.whole(3), line.whole(4), line.whole(5)});
  }
}

}  // namespace
}  // namespace millrace::testing
