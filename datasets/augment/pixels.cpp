#include <algorithm>
#include <atomic>
#include <cstring>
#include <vector>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/datasets/augment/pixels.hpp>
#include <millrace/datasets/image_codec.hpp>
#include <millrace/datasets/memory_claim.hpp>

namespace millrace::detail {

void check_size(std::int64_t height, std::int64_t width, std::string_view user) {
  if (height < 1 || width < 1) {
    throw InputError(fmt::format("{}: a size of {}x{} is empty; each side must be at least 1", user,
                                 width, height));
  }
  if (height > max_image_pixels / width) {
    throw InputError(fmt::format("{}: a size of {}x{} is over the limit of {} pixels", user, width,
                                 height, max_image_pixels));
  }
}

Pixels pixels_of(const std::uint8_t* data, std::size_t bytes, int height, int width, int channels,
                 std::string_view user) {
  check_size(height, width, user);
  if (channels < 1 || channels > 4) {
    throw InputError(fmt::format("{}: an image has 1 to 4 channels, not {}", user, channels));
  }
  const std::size_t needed = static_cast<std::size_t>(height) * width * channels;
  if (bytes != needed) {
    throw InputError(fmt::format("{}: an image of {}x{} with {} channels needs {} bytes, not {}",
                                 user, width, height, channels, needed, bytes));
  }
  return {data, height, width, channels, width * channels};
}

Pixels pixels_of(const Image& image, std::string_view user) {
  return pixels_of(image.pixels.data(), image.pixels.size(), image.height, image.width,
                   image.channels, user);
}

Image black_image(int height, int width, int channels) {
  claim_memory(std::int64_t{height} * width * channels);
  return {.height = height,
          .width = width,
          .channels = channels,
          .pixels = std::vector<std::uint8_t>(static_cast<std::size_t>(height) * width * channels)};
}

Box overlap(const Box& box, int height, int width) {
  const int top = std::max(box.top, 0);
  const int left = std::max(box.left, 0);
  const int bottom = std::min<std::int64_t>(std::int64_t{box.top} + box.height, height);
  const int right = std::min<std::int64_t>(std::int64_t{box.left} + box.width, width);
  if (bottom <= top || right <= left) return {};
  return {.top = top, .left = left, .height = bottom - top, .width = right - left};
}

Image cut(const Pixels& pixels, const Box& box, Colour fill) {
  Image result = black_image(box.height, box.width, pixels.channels);
  const Box inside = overlap(box, pixels.height, pixels.width);
  if (fill != Colour{} && inside != box) {
    std::uint8_t* const first = result.pixels.data();
    const std::size_t size = result.pixels.size();
    std::copy_n(fill.begin(), pixels.channels < 3 ? 1 : 3, first);
    for (std::size_t done = pixels.channels; done < size; done *= 2) {
      std::memcpy(first + done, first, std::min(done, size - done));
    }
  }
  const Pixels part = pixels.part(inside);
  for (int y = 0; y < part.height; ++y) {
    const int first = ((inside.top - box.top + y) * box.width) + (inside.left - box.left);
    std::memcpy(&result.pixels[first * part.channels], part.row(y), part.width * part.channels);
  }
  return result;
}

Image upside_down(const Pixels& pixels) {
  const Pixels reversed{pixels.row(pixels.height - 1), pixels.height, pixels.width, pixels.channels,
                        -pixels.stride};
  return cut(reversed, {.height = pixels.height, .width = pixels.width});
}

namespace {

std::atomic<std::size_t> most_scratch_kept = usual_scratch_kept;

}  // namespace

void keep_scratch_up_to(std::size_t bytes) {
  most_scratch_kept = bytes;
}

std::uint8_t* scratch(std::size_t bytes) {
  constexpr std::size_t alignment = 64;
  const std::size_t most_kept = most_scratch_kept.load(std::memory_order_relaxed);
  thread_local std::vector<std::uint8_t> memory;
  std::size_t needed = bytes + alignment;
  if (memory.size() < needed || memory.size() > std::max(needed, most_kept)) {
    claim_memory(static_cast<std::int64_t>(needed));
    memory = std::vector<std::uint8_t>(needed);
  }
  void* start = memory.data();
  return static_cast<std::uint8_t*>(std::align(alignment, bytes, start, needed));
}

}  // namespace millrace::detail
