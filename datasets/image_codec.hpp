#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <millrace/datasets/dataset.hpp>
#include <millrace/datasets/samples.hpp>

namespace millrace {

/// A header that claims more pixels is refused before anything is allocated.
inline constexpr std::int64_t max_image_pixels = 100'000'000;

enum class Decoding : std::uint8_t {
  /// The pixels that Pillow gives.
  exact,
  /// Allows a cheaper inverse DCT and upsampling, and decoding a JPEG file at a smaller scale.
  fast
};

/// An image file in memory, whose header has been read. The bytes decide the format. Sizes, boxes
/// and pixels are all those of the upright image, turned as its EXIF orientation says.
///
/// Throws `InputError`, as "NAME: the cause", for an empty, cut-off or foreign file. Whether a file
/// counts as cut off never depends on the box.
class EncodedImage {
 public:
  /// `bytes` must outlive the object. `name` is for messages.
  EncodedImage(std::span<const std::byte> bytes, std::string name,
               Decoding decoding = Decoding::exact, const PixelReading& reading = {});
  EncodedImage(EncodedImage&&) noexcept;
  EncodedImage& operator=(EncodedImage&&) noexcept;
  ~EncodedImage();

  int height() const;
  int width() const;
  bool is_jpeg() const;

  /// RGB; with the default `PixelReading`, as Pillow's `convert("RGB")`, which drops alpha.
  Image decode() const;
  /// The same bytes as that part of `decode()`, for less work. The box lies within the image. With
  /// `Decoding::fast` the result may be scaled down, to no less than `least_height` by
  /// `least_width` if those are given.
  Image decode(const Box& box, int least_height = 0, int least_width = 0) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Both take 1 or 3 channels. `quality` is from 1 to 100.
std::vector<std::byte> encode_jpeg(const Image& image, int quality);
std::vector<std::byte> encode_png(const Image& image);

}  // namespace millrace
