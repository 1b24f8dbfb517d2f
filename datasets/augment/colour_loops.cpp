#include <algorithm>
#include <cstring>

#include <millrace/datasets/augment/loops.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "millrace/datasets/augment/colour_loops.cpp"
#include <hwy/foreach_target.h>
// This follows foreach_target.h, which compiles this file once for each instruction set.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace millrace::detail::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::CappedTag<float, 8> floats;
constexpr hn::RebindToSigned<decltype(floats)> ints;
constexpr hn::Rebind<std::uint8_t, decltype(floats)> levels;
using Floats = hn::Vec<decltype(floats)>;

HWY_INLINE Floats all(float value) {
  return hn::Set(floats, value);
}

struct Rgb {
  Floats red, green, blue;

  HWY_INLINE Floats most() const { return hn::Max(red, hn::Max(green, blue)); }
  HWY_INLINE Floats least() const { return hn::Min(red, hn::Min(green, blue)); }
};

/// Replaces each pixel by what `change` makes of its levels, cut to bytes.
template <class Change>
HWY_INLINE void change_pixels(Image& image, const Change& change) {
  const hn::CappedTag<std::uint8_t, 32> bytes;
  constexpr std::size_t block = 256;
  std::uint8_t planes[3][block];
  std::uint8_t last[3 * block] = {};
  const std::size_t size = image.pixels.size();
  for (std::size_t first = 0; first < size; first += 3 * block) {
    std::uint8_t* const pixels = &image.pixels[first];
    const bool is_short = size - first < 3 * block;
    if (is_short) std::memcpy(last, pixels, size - first);
    std::uint8_t* const rgb = is_short ? last : pixels;
    for (std::size_t i = 0; i < block; i += hn::Lanes(bytes)) {
      hn::Vec<decltype(bytes)> parts[3];
      hn::LoadInterleaved3(bytes, rgb + (3 * i), parts[0], parts[1], parts[2]);
      for (int c = 0; c < 3; ++c) hn::StoreU(parts[c], bytes, planes[c] + i);
    }
    for (std::size_t i = 0; i < block; i += hn::Lanes(floats)) {
      const auto load = [&](int c) HWY_ATTR {
        return hn::ConvertTo(floats, hn::PromoteTo(ints, hn::LoadU(levels, planes[c] + i)));
      };
      const auto store = [&](int c, Floats level) HWY_ATTR {
        hn::StoreU(hn::DemoteTo(levels, hn::ConvertInRangeTo(ints, level)), levels, planes[c] + i);
      };
      const Rgb changed = change(Rgb{load(0), load(1), load(2)});
      store(0, changed.red);
      store(1, changed.green);
      store(2, changed.blue);
    }
    for (std::size_t i = 0; i < block; i += hn::Lanes(bytes)) {
      hn::StoreInterleaved3(hn::LoadU(bytes, planes[0] + i), hn::LoadU(bytes, planes[1] + i),
                            hn::LoadU(bytes, planes[2] + i), bytes, rgb + (3 * i));
    }
    if (is_short) std::memcpy(pixels, last, size - first);
  }
}

/// Whether the middle channel falls through this sixth of the colour wheel.
HWY_INLINE auto is_odd(Floats sixth) {
  return hn::RebindMask(floats, hn::TestBit(hn::ConvertInRangeTo(ints, sixth), hn::Set(ints, 1)));
}

/// The colour in a sixth of the wheel, from 0 to 6, which is 0 again.
HWY_INLINE Rgb colour_in(Floats sixth, Floats most, Floats middle, Floats least) {
  // A channel is the largest within one sixth of its own hue, and the smallest beyond two.
  const auto channel = [&](Floats away) HWY_ATTR {
    return hn::IfThenElse(away < all(1), most, hn::IfThenElse(away < all(2), middle, least));
  };
  const Floats centre = hn::IfThenElse(sixth < all(6), sixth + all(0.5), all(0.5));
  return {channel(all(3) - hn::AbsDiff(centre, all(3))), channel(hn::AbsDiff(centre, all(2))),
          channel(hn::AbsDiff(centre, all(4)))};
}

/// 255 times `share`, cut to a whole number without rounding the product first.
HWY_INLINE Floats to_level(Floats share) {
  const Floats over = share * all(256);
  const Floats level = hn::Floor(over - share);
  return hn::IfThenElse(over - level < share, level - all(1), level);
}

/// Pillow's hue, from 0 to 255.
HWY_INLINE Floats hue_level(const Rgb& rgb, Floats most, Floats least) {
  const Floats middle = rgb.red + rgb.green + rgb.blue - most - least;
  const Floats below = (most - middle) / hn::Max(most - least, all(1));
  const auto is_red = rgb.red == most;
  const auto is_green = rgb.green == most;
  const Floats primary = hn::IfThenZeroElse(is_red, hn::IfThenElse(is_green, all(2), all(4)));
  const Floats previous =
      hn::IfThenElse(is_red, rgb.blue, hn::IfThenElse(is_green, rgb.red, rgb.green));
  const Floats sixths =
      hn::IfThenElse(previous == least, (primary + all(1)) - below, (primary - all(1)) + below);
  const Floats turn = sixths / all(6);
  return to_level(turn - hn::Floor(turn));
}

void turn_hue_levels_run(Image& image, int shift) {
  change_pixels(image, [shift](const Rgb& rgb) HWY_ATTR {
    const Floats most = rgb.most();
    const Floats least = rgb.least();
    const Floats saturation = to_level((most - least) / hn::Max(most, all(1)));
    const auto shifted = hn::ConvertInRangeTo(ints, hue_level(rgb, most, least) + all(shift));
    const Floats hue = hn::ConvertTo(floats, shifted & hn::Set(ints, 255)) * all(6);
    const Floats sixth = hn::Floor((hue + all(0.5)) * all(1.0F / 255));
    const Floats past = hue - (sixth * all(255));
    // Whole numbers under 2^24, so the products are exact.
    const Floats drop = most * saturation;
    const Floats part = drop * hn::IfThenElse(is_odd(sixth), past, all(255) - past);
    return colour_in(sixth, most, most - hn::Round(part / all(255 * 255)),
                     most - hn::Round(drop * all(1.0F / 255)));
  });
}

void turn_hue_run(Image& image, float turns) {
  change_pixels(image, [turns](const Rgb& bytes) HWY_ATTR {
    const Floats unit = all(static_cast<float>(1.0 / 255));
    const Rgb rgb{bytes.red * unit, bytes.green * unit, bytes.blue * unit};
    const Floats most = rgb.most();
    const Floats range = most - rgb.least();
    const auto is_grey = range == all(0);
    const Floats saturation = range / hn::IfThenElse(is_grey, all(1), most);
    const auto is_red = rgb.red == most;
    const auto is_green = rgb.green == most;
    const auto by_largest = [&](Floats red, Floats green, Floats blue) HWY_ATTR {
      return hn::IfThenElse(is_red, red, hn::IfThenElse(is_green, green, blue));
    };
    const auto below = [&](Floats level) HWY_ATTR {
      return (most - level) / hn::IfThenElse(is_grey, all(1), range);
    };
    const Floats sixths = below(by_largest(rgb.blue, rgb.red, rgb.green)) +
                          by_largest(all(0), all(2), all(4)) -
                          below(by_largest(rgb.green, rgb.blue, rgb.red));
    const auto wrapped = [](Floats turn) HWY_ATTR { return turn - hn::Floor(turn); };
    const Floats hue =
        wrapped(wrapped((sixths * all(static_cast<float>(1.0 / 6))) + all(1)) + all(turns)) *
        all(6);
    const Floats sixth = hn::Floor(hue);
    const Floats past = saturation * (hue - sixth);
    const Floats pale = all(1) - saturation;
    const Floats middle = hn::IfThenElse(is_odd(sixth), all(1) - past, past + pale);
    const Floats white = all(255.999F);
    return colour_in(sixth, most * white, middle * most * white, pale * most * white);
  });
}

}  // namespace
}  // namespace millrace::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace millrace::detail {

HWY_EXPORT(turn_hue_levels_run);
HWY_EXPORT(turn_hue_run);

void loops::turn_hue(Image& image, double turns, Arithmetic arithmetic) {
  if (image.channels == 1) return;
  if (arithmetic != Arithmetic::tensor) {
    HWY_DYNAMIC_DISPATCH(turn_hue_levels_run)(image, static_cast<int>(turns * 255));
  } else {
    HWY_DYNAMIC_DISPATCH(turn_hue_run)(image, static_cast<float>(turns));
  }
}

}  // namespace millrace::detail
#endif
