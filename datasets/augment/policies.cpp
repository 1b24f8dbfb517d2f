#include <cmath>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/datasets/augment/policies.hpp>

namespace millrace::detail {
namespace {

using enum Operation;

struct Choice {
  Operation operation;
  /// The chance that it is applied.
  std::uint8_t tenths;
  std::uint8_t bin = 0;
};

constexpr int pairs = 25;

// The policies that Cubuk et al. found (AutoAugment, 2019), with torchvision's values.
// clang-format off
constexpr Choice imagenet[pairs][2] = {
    {{posterize, 4, 8}, {rotate, 6, 9}},
    {{solarize, 6, 5}, {autocontrast, 6}},
    {{equalize, 8}, {equalize, 6}},
    {{posterize, 6, 7}, {posterize, 6, 6}},
    {{equalize, 4}, {solarize, 2, 4}},
    {{equalize, 4}, {rotate, 8, 8}},
    {{solarize, 6, 3}, {equalize, 6}},
    {{posterize, 8, 5}, {equalize, 10}},
    {{rotate, 2, 3}, {solarize, 6, 8}},
    {{equalize, 6}, {posterize, 4, 6}},
    {{rotate, 8, 8}, {color, 4, 0}},
    {{rotate, 4, 9}, {equalize, 6}},
    {{equalize, 0}, {equalize, 8}},
    {{invert, 6}, {equalize, 10}},
    {{color, 6, 4}, {contrast, 10, 8}},
    {{rotate, 8, 8}, {color, 10, 2}},
    {{color, 8, 8}, {solarize, 8, 7}},
    {{sharpness, 4, 7}, {invert, 6}},
    {{shear_x, 6, 5}, {equalize, 10}},
    {{color, 4, 0}, {equalize, 6}},
    {{equalize, 4}, {solarize, 2, 4}},
    {{solarize, 6, 5}, {autocontrast, 6}},
    {{invert, 6}, {equalize, 10}},
    {{color, 6, 4}, {contrast, 10, 8}},
    {{equalize, 8}, {equalize, 6}},
};

constexpr Choice cifar10[pairs][2] = {
    {{invert, 1}, {contrast, 2, 6}},
    {{rotate, 7, 2}, {translate_x, 3, 9}},
    {{sharpness, 8, 1}, {sharpness, 9, 3}},
    {{shear_y, 5, 8}, {translate_y, 7, 9}},
    {{autocontrast, 5}, {equalize, 9}},
    {{shear_y, 2, 7}, {posterize, 3, 7}},
    {{color, 4, 3}, {brightness, 6, 7}},
    {{sharpness, 3, 9}, {brightness, 7, 9}},
    {{equalize, 6}, {equalize, 5}},
    {{contrast, 6, 7}, {sharpness, 6, 5}},
    {{color, 7, 7}, {translate_x, 5, 8}},
    {{equalize, 3}, {autocontrast, 4}},
    {{translate_y, 4, 3}, {sharpness, 2, 6}},
    {{brightness, 9, 6}, {color, 2, 8}},
    {{solarize, 5, 2}, {invert, 0}},
    {{equalize, 2}, {autocontrast, 6}},
    {{equalize, 2}, {equalize, 6}},
    {{color, 9, 9}, {equalize, 6}},
    {{autocontrast, 8}, {solarize, 2, 8}},
    {{brightness, 1, 3}, {color, 7, 0}},
    {{solarize, 4, 5}, {autocontrast, 9}},
    {{translate_y, 9, 9}, {translate_y, 7, 9}},
    {{autocontrast, 9}, {solarize, 8, 3}},
    {{equalize, 8}, {invert, 1}},
    {{translate_y, 7, 9}, {autocontrast, 9}},
};

constexpr Choice svhn[pairs][2] = {
    {{shear_x, 9, 4}, {invert, 2}},
    {{shear_y, 9, 8}, {invert, 7}},
    {{equalize, 6}, {solarize, 6, 6}},
    {{invert, 9}, {equalize, 6}},
    {{equalize, 6}, {rotate, 9, 3}},
    {{shear_x, 9, 4}, {autocontrast, 8}},
    {{shear_y, 9, 8}, {invert, 4}},
    {{shear_y, 9, 5}, {solarize, 2, 6}},
    {{invert, 9}, {autocontrast, 8}},
    {{equalize, 6}, {rotate, 9, 3}},
    {{shear_x, 9, 4}, {solarize, 3, 3}},
    {{shear_y, 8, 8}, {invert, 7}},
    {{equalize, 9}, {translate_y, 6, 6}},
    {{invert, 9}, {equalize, 6}},
    {{contrast, 3, 3}, {rotate, 8, 4}},
    {{invert, 8}, {translate_y, 0, 2}},
    {{shear_y, 7, 6}, {solarize, 4, 8}},
    {{invert, 6}, {rotate, 8, 4}},
    {{shear_y, 3, 7}, {translate_x, 9, 3}},
    {{shear_x, 1, 6}, {invert, 6}},
    {{solarize, 7, 2}, {translate_y, 6, 7}},
    {{shear_y, 8, 4}, {invert, 8}},
    {{shear_x, 7, 9}, {translate_y, 8, 3}},
    {{shear_y, 8, 5}, {autocontrast, 7}},
    {{shear_x, 7, 2}, {invert, 1}},
};
// clang-format on

const Choice* pair_of(AutoAugment::Policy policy, std::uint64_t index) {
  switch (policy) {
    case AutoAugment::Policy::imagenet:
      return imagenet[index];
    case AutoAugment::Policy::cifar10:
      return cifar10[index];
    case AutoAugment::Policy::svhn:
      return svhn[index];
  }
  throw InputError(
      fmt::format("AutoAugment: there is no policy {}; choose imagenet, cifar10 or svhn",
                  static_cast<int>(policy)));
}

/// The magnitudes of the last of `bins` even steps.
struct Strongest {
  int bins;
  float shear;
  float across;
  float down;
  float degrees;
  float blend;
  int dropped_bits;
  bool v2;
};

bool is_v2(const auto& transform) {
  return transform.v2 || transform.arithmetic == Arithmetic::tensor;
}

/// AutoAugment's, which RandAugment shares.
Strongest moderate(int bins, int height, int width, bool v2) {
  return {.bins = bins,
          .shear = 0.3F,
          .across = static_cast<float>(150.0 / 331 * width),
          .down = static_cast<float>(150.0 / 331 * height),
          .degrees = 30,
          .blend = 0.9F,
          .dropped_bits = 4,
          .v2 = v2};
}

void check_bins(int bins, const char* user) {
  if (bins >= 2) return;
  throw InputError(fmt::format("{}: there must be at least 2 bins, not {}", user, bins));
}

/// Rounded as `torch.linspace` in f32, which counts from the nearer end. Shifts and thresholds are
/// cut to whole numbers, so the last bit can matter.
float step_between(float first, float last, int bin, int bins) {
  const float step = (last - first) / static_cast<float>(bins - 1);
  return bin < bins / 2 ? std::fma(step, static_cast<float>(bin), first)
                        : std::fma(-step, static_cast<float>(bins - 1 - bin), last);
}

double magnitude_of(Operation operation, int bin, bool negative, const Strongest& strongest) {
  const auto up_to = [&](float last) {
    return step_between(0, negative ? -last : last, bin, strongest.bins);
  };
  switch (operation) {
    case shear_x:
    case shear_y:
      return up_to(strongest.shear);
    case translate_x:
      return up_to(strongest.across);
    case translate_y:
      return up_to(strongest.down);
    case rotate:
      return up_to(strongest.degrees);
    case brightness:
    case color:
    case contrast:
    case sharpness:
      return up_to(strongest.blend);
    case posterize: {
      const float dropped = static_cast<float>(bin) /
                            static_cast<float>((strongest.bins - 1.0) / strongest.dropped_bits);
      return strongest.v2 ? std::nearbyint(8 - dropped) : 8 - std::nearbyint(dropped);
    }
    case solarize:
      return strongest.v2 ? 255.0 * step_between(1, 0, bin, strongest.bins)
                          : step_between(255, 0, bin, strongest.bins);
    default:
      return 0;
  }
}

Operation any_operation(Random& random) {
  return static_cast<Operation>(random.below(static_cast<int>(invert)));
}

/// A value in f32, as torchvision draws it, less the `neutral` one.
Augmentation jitter(Operation operation, const char* name, std::array<double, 2> range,
                    Random& random) {
  // Levels times a larger factor would not fit in 32 bits.
  constexpr double largest_factor = 1e6;
  const double neutral = operation == hue ? 0 : 1;
  const auto [lowest, highest] =
      operation == hue ? std::pair(-0.5, 0.5) : std::pair(0.0, largest_factor);
  const auto [least, most] = range;
  if (!(lowest <= least && least <= most && most <= highest)) {
    throw InputError(
        fmt::format("ColorJitter: the {} cannot run from {} to {}; give {} <= least <= most <= {}",
                    name, least, most, lowest, highest));
  }
  if (least == neutral && most == neutral) return {};
  return {operation, static_cast<float>(random.uniform(least, most)) - neutral};
}

}  // namespace

std::array<Augmentation, 2> draw(const AutoAugment& transform, int height, int width,
                                 Random& random) {
  const Strongest strongest = moderate(10, height, width, is_v2(transform));
  const Choice* pair = pair_of(transform.policy, random.below(pairs));
  std::array<Augmentation, 2> drawn;
  for (int i = 0; i < 2; ++i) {
    const auto [operation, tenths, bin] = pair[i];
    const bool applied = random.below(10) < tenths;
    const bool negative = random.below(2) == 0;
    if (applied) drawn[i] = {operation, magnitude_of(operation, bin, negative, strongest)};
  }
  return drawn;
}

Augmentation draw(const TrivialAugmentWide& transform, Random& random) {
  check_bins(transform.bins, "TrivialAugmentWide");
  const Strongest strongest{.bins = transform.bins,
                            .shear = 0.99F,
                            .across = 32,
                            .down = 32,
                            .degrees = 135,
                            .blend = 0.99F,
                            .dropped_bits = 6,
                            .v2 = is_v2(transform)};
  const Operation operation = any_operation(random);
  const int bin = random.below(strongest.bins);
  const bool negative = random.below(2) == 0;
  return {operation, magnitude_of(operation, bin, negative, strongest)};
}

Augmentation draw(const RandAugment& transform, int height, int width, Random& random) {
  check_bins(transform.bins, "RandAugment");
  if (transform.magnitude < 0 || transform.magnitude >= transform.bins) {
    throw InputError(fmt::format("RandAugment: the magnitude must be from 0 to {}, not {}",
                                 transform.bins - 1, transform.magnitude));
  }
  const Strongest strongest = moderate(transform.bins, height, width, is_v2(transform));
  const Operation operation = any_operation(random);
  const bool negative = random.below(2) == 0;
  return {operation, magnitude_of(operation, transform.magnitude, negative, strongest)};
}

std::array<Augmentation, 4> draw(const ColorJitter& transform, Random& random) {
  std::array drawn{jitter(brightness, "brightness", transform.brightness, random),
                   jitter(contrast, "contrast", transform.contrast, random),
                   jitter(color, "saturation", transform.saturation, random),
                   jitter(hue, "hue", transform.hue, random)};
  for (std::size_t i = 1; i < drawn.size(); ++i) std::swap(drawn[i], drawn[random.below(i + 1)]);
  return drawn;
}

}  // namespace millrace::detail
