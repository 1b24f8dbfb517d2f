#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include <millrace/datasets/dataset.hpp>
#include <millrace/datasets/samples.hpp>

namespace millrace::detail {

/// A view of an image, or of a part of one.
struct Pixels {
  const std::uint8_t* data = nullptr;
  int height = 0;
  int width = 0;
  int channels = 0;
  /// Bytes from one row to the next.
  std::ptrdiff_t stride = 0;

  const std::uint8_t* row(int y) const { return data + (y * stride); }
  /// `box` lies within the view.
  Pixels part(const Box& box) const {
    return {row(box.top) + (box.left * channels), box.height, box.width, channels, stride};
  }
};

/// Throws unless the size is from 1 to `max_image_pixels` pixels. `user` starts the message.
void check_size(std::int64_t height, std::int64_t width, std::string_view user);

/// Throws unless `bytes` is what the size and the 1 to 4 channels call for.
Pixels pixels_of(const std::uint8_t* data, std::size_t bytes, int height, int width, int channels,
                 std::string_view user);
Pixels pixels_of(const Image& image, std::string_view user);

Image black_image(int height, int width, int channels);

/// The part of `box` within an image of that size, or an empty box.
Box overlap(const Box& box, int height, int width);

/// A copy of `box`, with `fill` where it lies outside. Grey takes the first level, and alpha 0.
Image cut(const Pixels& pixels, const Box& box, Colour fill = {});

Image upside_down(const Pixels& pixels);

/// The thread's working memory, aligned for vectors. The next call takes it back.
std::uint8_t* scratch(std::size_t bytes);

/// How much of that each thread keeps between images, which is outside the memory budget's account.
constexpr std::size_t usual_scratch_kept = 1 << 20;
void keep_scratch_up_to(std::size_t bytes);

}  // namespace millrace::detail
