#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <millrace/datasets/block_store.hpp>

namespace millrace {

/// Red, green, blue.
using Colour = std::array<std::uint8_t, 3>;

/// How transparent pixels, and samples of more than 8 bits, become 8-bit RGB.
struct PixelReading {
  /// What shows through. With none, alpha is dropped.
  std::optional<Colour> background;
  /// The sample that becomes white, if there are more than 8 bits. With 0, the largest possible.
  int range = 0;
  /// Raw pixels of one channel stay one channel.
  bool keeps_grey = false;
  /// A file gives the pixels of Pillow's `Image.open(file).convert("RGB")`, so EXIF does not turn
  /// it. A kind of file for which that is not certain is refused with `InputError`.
  bool as_pillow = false;
};

/// One sample as it is stored, before decoding.
struct Record {
  std::span<const std::byte> bytes;
  /// Keeps `bytes` alive; empty where the data set itself holds them.
  std::shared_ptr<const void> owner;
  /// The class, or -1 where there is none.
  std::int32_t label = -1;
  /// For an image whose bytes are raw pixels, channels last; else 0.
  int height = 0;
  int width = 0;
  int channels = 0;
  /// Where it comes from, such as a file's path; empty if the index says it all.
  std::string name;
  /// For `decode_image`.
  PixelReading pixel_reading;
};

/// Samples by index. Many threads call `get` at once.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual std::int64_t size() const = 0;
  /// Throws `InputError` if this one sample cannot be read.
  virtual Record get(std::int64_t index) const = 0;
  /// The label of `get(index)`. Override it where that can be told without reading the sample.
  virtual std::int32_t label(std::int64_t index) const { return get(index).label; }
  /// Samples of one block are shuffled near each other, and fetched ahead. A data set that wraps
  /// another should pass this on.
  virtual BlockPlace block_of(std::int64_t /*index*/) const { return {}; }
};

using DatasetPtr = std::shared_ptr<const Dataset>;

/// These samples, in this order.
DatasetPtr subset(const DatasetPtr& dataset, std::vector<std::int64_t> indices);

struct DatasetSplit {
  DatasetPtr kept;
  DatasetPtr held_out;
};

/// Both parts keep the original order.
DatasetSplit split_by(const DatasetPtr& dataset, const std::vector<bool>& is_held);

/// Holds out `count` samples, chosen by `seed` alone. Both parts keep the original order.
DatasetSplit hold_out(const DatasetPtr& dataset, std::int64_t count, std::uint64_t seed);

/// For each of `size` samples, whether `hold_out` takes it.
std::vector<bool> draw_held_out(std::int64_t size, std::int64_t count, std::uint64_t seed);

}  // namespace millrace
