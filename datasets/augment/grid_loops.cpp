// Warps as torchvision does them on tensors: an f32 grid from -1 to 1, and PyTorch's `grid_sample`.
// Each step rounds where theirs does, since the last bit decides ties between pixels and levels.

#include <algorithm>
#include <cmath>
#include <cstring>

#include <millrace/datasets/augment/loops.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "millrace/datasets/augment/grid_loops.cpp"
#include <hwy/foreach_target.h>
// This follows foreach_target.h, which compiles this file once for each instruction set.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace millrace::detail::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::CappedTag<float, 8> reals;
constexpr hn::RebindToSigned<decltype(reals)> words;
using Reals = hn::Vec<decltype(reals)>;
using Words = hn::Vec<decltype(words)>;
constexpr int word_lanes = hn::MaxLanes(words);

HWY_INLINE Reals each(float value) {
  return hn::Set(reals, value);
}

/// `a * b + c`, rounded once on any processor.
HWY_INLINE Reals fused(Reals a, Reals b, Reals c) {
#if HWY_NATIVE_FMA
  return hn::MulAdd(a, b, c);
#else
  float sums[word_lanes];
  for (int i = 0; i < word_lanes; ++i) {
    sums[i] = std::fma(hn::ExtractLane(a, i), hn::ExtractLane(b, i), hn::ExtractLane(c, i));
  }
  return hn::LoadU(reals, sums);
#endif
}

/// Where results come from along one axis of the source.
class GridAxis {
 public:
  /// `axis` is 0 across and 1 down.
  GridAxis(const Affine& matrix, int axis, const Image& image)
      : half_((axis == 0 ? image.width : image.height) / 2.0) {
    const double* row = &matrix[3 * axis];
    // How far the centre moves.
    const double offset =
        -half_ + (row[0] * image.width / 2) + (row[1] * image.height / 2) + row[2];
    across_ = static_cast<float>(row[0]) / half_;
    down_ = static_cast<float>(row[1]) / half_;
    offset_ = static_cast<float>(offset) / half_;
  }

  /// `x` and `y` count from the image's centre, and the result from its first pixel.
  HWY_INLINE Reals at(Reals x, float y) const {
    const Reals grid = (x * each(across_)) + each(y * down_) + each(offset_);
    return fused(grid + each(1), each(half_), each(-0.5));
  }

 private:
  float half_;
  float across_;
  float down_;
  float offset_;
};

/// A copy of an image in the thread's scratch memory, a pixel to a word whose last byte is 1,
/// within a frame of zeros.
class Framed {
 public:
  explicit Framed(const Image& image)
      : height_(image.height), width_(image.width), stride_(width_ + (2 * frame)) {
    const std::size_t bytes = sizeof(std::int32_t) * stride_ * (height_ + (2 * frame));
    pixels_ = static_cast<std::int32_t*>(std::memset(scratch(bytes), 0, bytes));
    const std::uint8_t* from = image.pixels.data();
    const int channels = image.channels;
    const int next = channels / 3;
    for (int y = 0; y < image.height; ++y) {
      std::int32_t* to = pixels_ + ((y + frame) * stride_) + frame;
      for (const std::int32_t* end = to + width_; to != end; ++to, from += channels) {
        *to = from[0] | (from[next] << 8) | (from[2 * next] << 16) | (1 << 24);
      }
    }
  }

  HWY_INLINE Words nearest(Reals u, Reals v, Colour fill) const {
    const Words pixel = hn::GatherIndex(words, pixels_, index_of(hn::Round(u), hn::Round(v)));
    return hn::IfThenElse(pixel == hn::Zero(words),
                          hn::Set(words, fill[0] | (fill[1] << 8) | (fill[2] << 16)), pixel);
  }

  HWY_INLINE Words bilinear(Reals u, Reals v, Colour fill) const {
    const Words index = index_of(hn::Floor(u), hn::Floor(v));
    const Words corners[4] = {hn::GatherIndex(words, pixels_, index),
                              hn::GatherIndex(words, pixels_ + 1, index),
                              hn::GatherIndex(words, pixels_ + stride_, index),
                              hn::GatherIndex(words, pixels_ + stride_ + 1, index)};
    const Reals right = u - hn::Floor(u);
    const Reals lower = v - hn::Floor(v);
    const Reals left = each(1) - right;
    const Reals upper = each(1) - lower;
    const Reals weights[4] = {upper * left, upper * right, lower * left, lower * right};
    const auto mixed = [&](int byte) HWY_ATTR {
      Reals sum = each(0);
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        const Words level = hn::ShiftRightSame(corners[i], 8 * byte) & hn::Set(words, 255);
        sum = fused(hn::ConvertTo(reals, level), weights[i], sum);
      }
      return sum;
    };
    // With a fill, torchvision fades the edge, which has already faded to black, once more.
    const Reals coverage = fill == Colour{} ? each(1) : mixed(3);
    Words pixel = hn::Zero(words);
#pragma GCC unroll 3
    for (int c = 0; c < 3; ++c) {
      const Reals level = ((mixed(c) - each(fill[c])) * coverage) + each(fill[c]);
      pixel |= hn::ShiftLeftSame(hn::ConvertInRangeTo(words, hn::Round(level)), 8 * c);
    }
    return pixel;
  }

 private:
  /// Wide enough for both neighbours of a place that is far outside.
  static constexpr int frame = 2;

  HWY_INLINE Words index_of(Reals column, Reals row) const {
    const auto within = [](Reals place, int length) HWY_ATTR {
      const Words whole = hn::ConvertInRangeTo(words, place);
      return hn::Clamp(whole, hn::Set(words, -frame), hn::Set(words, length)) +
             hn::Set(words, frame);
    };
    return (within(row, height_) * hn::Set(words, stride_)) + within(column, width_);
  }

  int height_;
  int width_;
  int stride_;
  std::int32_t* pixels_;
};

void sample_grid_run(Image& image, const Affine& matrix, Interpolation interpolation, Colour fill) {
  const Framed source(image);
  const GridAxis columns(matrix, 0, image);
  const GridAxis rows(matrix, 1, image);
  const int width = image.width;
  const bool is_grey = image.channels == 1;
  std::uint8_t* to = image.pixels.data();
  for (int row = 0; row < image.height; ++row) {
    const float y = row - ((image.height - 1) / 2.0);
    for (int left = 0; left < width; left += word_lanes) {
      const Reals x = hn::Iota(reals, 0) + each(left - ((width - 1) / 2.0));
      const Reals u = columns.at(x, y);
      const Reals v = rows.at(x, y);
      std::int32_t run[word_lanes];
      hn::StoreU(interpolation == Interpolation::nearest ? source.nearest(u, v, fill)
                                                         : source.bilinear(u, v, fill),
                 words, run);
      for (int i = 0; i < std::min(word_lanes, width - left); ++i) {
        *to++ = run[i];
        if (is_grey) continue;
        *to++ = run[i] >> 8;
        *to++ = run[i] >> 16;
      }
    }
  }
}

}  // namespace
}  // namespace millrace::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace millrace::detail {

HWY_EXPORT(sample_grid_run);

void loops::sample_grid(Image& image, const Affine& matrix, Interpolation interpolation,
                        Colour fill) {
  HWY_DYNAMIC_DISPATCH(sample_grid_run)(image, matrix, interpolation, fill);
}

}  // namespace millrace::detail
#endif
