#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/cache_lines.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/image_array.hpp>
#include <millrace/datasets/io/records.hpp>

namespace millrace {

ImageArray::ImageArray(int height, int width, int channels, std::vector<std::uint8_t> pixels,
                       std::vector<std::int32_t> labels)
    : height_(height),
      width_(width),
      channels_(channels),
      pixels_(std::move(pixels)),
      labels_(std::move(labels)) {
  const bool has_shape = height > 0 && width > 0 && channels > 0;
  if (has_shape) size_ = std::ssize(pixels_) / height / width / channels;
  if (!has_shape || size_ * height * width * channels != std::ssize(pixels_)) {
    throw Error(fmt::format("ImageArray: {} bytes are not a whole number of {}x{}x{} images",
                            pixels_.size(), height, width, channels));
  }
  if (labels_.empty()) return;
  if (std::ssize(labels_) != size_) {
    throw Error(fmt::format("ImageArray: {} labels for {} images", labels_.size(), size_));
  }
  const auto [lowest, highest] = std::ranges::minmax(labels_);
  if (lowest < -1 || highest == std::numeric_limits<int>::max()) {
    throw Error(fmt::format("ImageArray: labels from {} to {} are not classes", lowest, highest));
  }
  classes_ = highest + 1;
}

std::int32_t ImageArray::label(std::int64_t index) const {
  detail::check_index(index, size_);
  return labels_.empty() ? -1 : labels_[index];
}

Record ImageArray::get(std::int64_t index) const {
  const std::int32_t its_label = label(index);
  const std::size_t bytes = static_cast<std::size_t>(height_) * width_ * channels_;
  const auto image = std::as_bytes(std::span(pixels_)).subspan(index * bytes, bytes);
  // A chunk's images lie far apart. Asked for now, they arrive side by side instead of in turn.
  detail::fetch_lines(image.data(), std::min<std::size_t>(bytes, 1024));
  return {.bytes = image,
          .label = its_label,
          .height = height_,
          .width = width_,
          .channels = channels_};
}

std::string ImageArray::fingerprint() const {
  const std::array shape{height_, width_, channels_};
  return detail::fingerprint_of(shape, pixels_, labels_);
}

}  // namespace millrace
