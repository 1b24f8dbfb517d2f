#include <algorithm>
#include <cmath>
#include <cstring>

#include <millrace/datasets/augment/loops.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "millrace/datasets/augment/level_loops.cpp"
#include <hwy/foreach_target.h>
// This follows foreach_target.h, which compiles this file once for each instruction set.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace millrace::detail::HWY_NAMESPACE {
namespace {

// The plain loops are vectorised by the compiler. They keep sizes and pointers in local variables,
// since a store of a byte could change anything behind a reference.

namespace hn = hwy::HWY_NAMESPACE;

/// `others` is as long as the image, and may be read a vector past that.
HWY_NOINLINE void blend(Image& image, const std::uint8_t* others, float factor) {
  const hn::ScalableTag<std::uint8_t> bytes;
  const hn::Repartition<std::int16_t, decltype(bytes)> shorts;
  const hn::Repartition<std::int32_t, decltype(bytes)> words;
  const hn::Repartition<float, decltype(bytes)> floats;
  // Packing undoes the order that interleaving gives.
  const auto quarter = [&](auto levels, int index) HWY_ATTR {
    const auto zero = hn::Zero(bytes);
    levels = index < 2 ? hn::InterleaveLower(bytes, levels, zero)
                       : hn::InterleaveUpper(bytes, levels, zero);
    const auto half = hn::BitCast(shorts, levels);
    return hn::ConvertTo(floats, index % 2 == 0 ? hn::ZipLower(words, half, hn::Zero(shorts))
                                                : hn::ZipUpper(words, half, hn::Zero(shorts)));
  };
  std::uint8_t* const pixels = image.pixels.data();
  const std::size_t size = image.pixels.size();
  for (std::size_t at = 0; at < size; at += hn::Lanes(bytes)) {
    const auto own = hn::LoadN(bytes, pixels + at, size - at);
    const auto other = hn::LoadU(bytes, others + at);
    hn::Vec<decltype(words)> mixed[4];
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      const auto from = quarter(other, i);
      mixed[i] =
          hn::ConvertInRangeTo(words, from + (hn::Set(floats, factor) * (quarter(own, i) - from)));
    }
    hn::StoreN(hn::ReorderDemote2To(bytes, hn::ReorderDemote2To(shorts, mixed[0], mixed[1]),
                                    hn::ReorderDemote2To(shorts, mixed[2], mixed[3])),
               bytes, pixels + at, size - at);
  }
}

std::uint8_t* room_for_others(const Image& image) {
  return scratch(image.pixels.size() + HWY_MAX_BYTES);
}

/// ITU-R BT.601 in Pillow's fixed point.
HWY_INLINE int grey_of(const std::uint8_t* rgb) {
  return ((19595 * rgb[0]) + (38470 * rgb[1]) + (7471 * rgb[2]) + 32768) >> 16;
}

/// The same as torchvision has it for tensors.
HWY_INLINE int tensor_grey_of(const std::uint8_t* rgb) {
  const auto level = [&](int channel) HWY_ATTR -> float { return rgb[channel]; };
  return std::fma(level(2), 0.114F, std::fma(level(1), 0.587F, level(0) * 0.2989F));
}

/// Each byte becomes `mix(byte, index)`, cut to a byte.
template <class Mix>
HWY_INLINE void mix_bytes(Image& image, Mix mix) {
  std::uint8_t* const pixels = image.pixels.data();
  const std::size_t size = image.pixels.size();
  for (std::size_t i = 0; i < size; ++i) {
    const int level = mix(pixels[i], i);
    pixels[i] = HWY_MIN(HWY_MAX(level, 0), 255);
  }
}

/// torchvision's weights of a tensor and of what it is blended with.
struct Shares {
  explicit Shares(double factor) : own(factor), other(1 - factor) {}

  float own;
  float other;
};

void blend_with_level_run(Image& image, float level, double factor, Arithmetic arithmetic) {
  if (arithmetic == Arithmetic::tensor) {
    return mix_bytes(image, [level, shares = Shares(factor)](float own, std::size_t) HWY_ATTR {
      return std::fma(level, shares.other, own * shares.own);
    });
  }
  std::uint8_t* const flat = room_for_others(image);
  std::memset(flat, static_cast<int>(level), image.pixels.size());
  blend(image, flat, factor);
}

template <auto GreyOf>
HWY_NOINLINE const std::uint8_t* greys_of(const Image& image) {
  const std::uint8_t* const rgb = image.pixels.data();
  std::uint8_t* const grey = room_for_others(image);
  const std::ptrdiff_t pixels = image.height * image.width;
  for (std::ptrdiff_t i = 0; i < pixels; ++i) {
    grey[3 * i] = grey[(3 * i) + 1] = grey[(3 * i) + 2] = GreyOf(rgb + (3 * i));
  }
  return grey;
}

void blend_with_grey_run(Image& image, double factor, Arithmetic arithmetic) {
  if (arithmetic != Arithmetic::tensor) return blend(image, greys_of<grey_of>(image), factor);
  const std::uint8_t* const grey = greys_of<tensor_grey_of>(image);
  mix_bytes(image, [grey, shares = Shares(factor)](float own, std::size_t i) HWY_ATTR {
    return std::fma(static_cast<float>(grey[i]), shares.other, own * shares.own);
  });
}

/// Weighs a pixel 5 and its eight neighbours 1.
HWY_NOINLINE void smooth_inside(const std::uint8_t* from, std::ptrdiff_t size, std::ptrdiff_t next,
                                std::ptrdiff_t stride, std::uint8_t* HWY_RESTRICT to) {
  const auto three = [=](std::ptrdiff_t i)
                         HWY_ATTR { return from[i - next] + from[i] + from[i + next]; };
  for (std::ptrdiff_t i = stride + next; i < size - stride - next; ++i) {
    const std::uint16_t sum = three(i - stride) + three(i) + three(i + stride) + (4 * from[i]) + 6;
    to[i] = sum / 13;
  }
}

/// Smoothing leaves the border as it is.
void blend_with_smoothed_run(Image& image, double factor, Arithmetic arithmetic) {
  const std::ptrdiff_t next = image.channels;
  const std::ptrdiff_t stride = image.width * next;
  const std::ptrdiff_t size = std::ssize(image.pixels);
  const std::uint8_t* const from = image.pixels.data();
  std::uint8_t* const smooth = room_for_others(image);
  // One run over all inner rows, whose ends are then put back.
  smooth_inside(from, size, next, stride, smooth);
  std::memcpy(smooth, from, stride);
  std::memcpy(smooth + size - stride, from + size - stride, stride);
  for (std::ptrdiff_t row = stride; row < size; row += stride) {
    std::memcpy(smooth + row - next, from + row - next, 2 * next);
  }
  if (arithmetic != Arithmetic::tensor) return blend(image, smooth, factor);
  mix_bytes(image, [smooth, shares = Shares(factor)](float own, std::size_t i) HWY_ATTR {
    return std::fma(static_cast<float>(smooth[i]) - own, shares.other, own);
  });
}

float mean_grey_run(const Image& image, Arithmetic arithmetic) {
  const std::int64_t pixels = image.height * image.width;
  std::int64_t sum = 0;
  if (image.channels == 1) {
    for (const int level : image.pixels) sum += level;
  } else if (arithmetic == Arithmetic::tensor) {
    for (std::int64_t i = 0; i < pixels; ++i) sum += tensor_grey_of(&image.pixels[3 * i]);
  } else {
    for (std::int64_t i = 0; i < pixels; ++i) sum += grey_of(&image.pixels[3 * i]);
  }
  if (arithmetic == Arithmetic::tensor) return static_cast<float>(sum) / static_cast<float>(pixels);
  const int nearest = ((2 * sum) + pixels) / (2 * pixels);
  return nearest;
}

ChannelRanges channel_ranges_run(const Image& image) {
  // Whole vectors and whole pixels, so each place keeps to one channel.
  constexpr int period = 96;
  std::array<std::uint8_t, period> least;
  std::array<std::uint8_t, period> most{};
  least.fill(255);
  const int size = image.pixels.size();
  for (int first = 0; first < size; first += period) {
    const std::uint8_t* bytes = &image.pixels[first];
    for (int i = 0; i < std::min(period, size - first); ++i) {
      least[i] = HWY_MIN(least[i], bytes[i]);
      most[i] = HWY_MAX(most[i], bytes[i]);
    }
  }
  ChannelRanges ranges{.least = {255, 255, 255}, .most = {}};
  for (int channel = 0; channel < image.channels; ++channel) {
    for (int i = channel; i < period; i += image.channels) {
      ranges.least[channel] = std::min(ranges.least[channel], least[i]);
      ranges.most[channel] = std::max(ranges.most[channel], most[i]);
    }
  }
  return ranges;
}

void keep_bits_run(std::span<std::uint8_t> bytes, std::uint8_t mask) {
  for (auto& byte : bytes) byte &= mask;
}

void invert_from_run(std::span<std::uint8_t> bytes, std::uint8_t threshold) {
  for (auto& byte : bytes) byte = byte < threshold ? byte : 255 - byte;
}

}  // namespace
}  // namespace millrace::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace millrace::detail {

HWY_EXPORT(blend_with_level_run);
HWY_EXPORT(blend_with_grey_run);
HWY_EXPORT(blend_with_smoothed_run);
HWY_EXPORT(mean_grey_run);
HWY_EXPORT(channel_ranges_run);
HWY_EXPORT(keep_bits_run);
HWY_EXPORT(invert_from_run);

void loops::blend_with_level(Image& image, float level, double factor, Arithmetic arithmetic) {
  HWY_DYNAMIC_DISPATCH(blend_with_level_run)(image, level, factor, arithmetic);
}

void loops::blend_with_grey(Image& image, double factor, Arithmetic arithmetic) {
  if (image.channels == 1) return;
  HWY_DYNAMIC_DISPATCH(blend_with_grey_run)(image, factor, arithmetic);
}

void loops::blend_with_smoothed(Image& image, double factor, Arithmetic arithmetic) {
  HWY_DYNAMIC_DISPATCH(blend_with_smoothed_run)(image, factor, arithmetic);
}

float loops::mean_grey(const Image& image, Arithmetic arithmetic) {
  return HWY_DYNAMIC_DISPATCH(mean_grey_run)(image, arithmetic);
}

ChannelRanges loops::channel_ranges(const Image& image) {
  return HWY_DYNAMIC_DISPATCH(channel_ranges_run)(image);
}

void loops::keep_bits(Image& image, std::uint8_t mask) {
  HWY_DYNAMIC_DISPATCH(keep_bits_run)(image.pixels, mask);
}

void loops::invert_from(Image& image, std::uint8_t threshold) {
  HWY_DYNAMIC_DISPATCH(invert_from_run)(image.pixels, threshold);
}

}  // namespace millrace::detail
#endif
