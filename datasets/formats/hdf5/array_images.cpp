#include <algorithm>
#include <cmath>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/notice.hpp>
#include <millrace/datasets/formats/hdf5/array_images.hpp>
#include <millrace/datasets/formats/hdf5/stored_bytes.hpp>
#include <millrace/datasets/image_array.hpp>
#include <millrace/datasets/image_codec.hpp>
#include <millrace/datasets/io/bytes.hpp>
#include <millrace/datasets/io/records.hpp>

namespace millrace::detail::hdf5 {
namespace {

/// An array that needs HDF5 to be read is held in memory up to this size.
constexpr std::int64_t max_loaded_bytes = std::int64_t{256} << 20U;

struct Geometry {
  std::int64_t height, width, stored_channels = 1;
  bool planar = false;

  /// Alpha is dropped.
  int channels() const { return stored_channels == 1 ? 1 : 3; }
  std::int64_t elements() const { return height * width * stored_channels; }
  std::int64_t bytes() const { return height * width * channels(); }
};

Geometry geometry_of(const Array& array) {
  const Extents& extents = array.extents;
  const auto is_channels = [](std::int64_t extent) {
    return extent == 1 || extent == 3 || extent == 4;
  };
  Geometry found{};
  if (extents.size() == 2) {
    const std::int64_t side = std::llround(std::sqrt(std::min(extents[1], max_image_pixels)));
    if (side * side == extents[1]) found = {side, side};
  } else if (extents.size() == 3) {
    found = {extents[1], extents[2]};
  } else if (is_channels(extents[3])) {
    found = {extents[1], extents[2], extents[3]};
  } else if (is_channels(extents[1])) {
    found = {extents[2], extents[3], extents[1], true};
  }
  if (found.height == 0 || found.width == 0 || found.height > max_image_pixels / found.width) {
    refuse(array.file.path(),
           "{} is not an array of images; save it as (count, height, width, channels), with 1, 3 "
           "or 4 channels and at most {} pixels",
           array.description(), max_image_pixels);
  }
  return found;
}

/// A few rows from all over the array.
std::vector<std::int64_t> sample_rows(std::int64_t rows) {
  std::vector<std::int64_t> sample(std::min<std::int64_t>(rows, 16));
  for (std::int64_t i = 0; i < std::ssize(sample); ++i) sample[i] = i * rows / std::ssize(sample);
  return sample;
}

template <class Element>
void to_channels_last(const Element* stored, const Geometry& geometry, float scale,
                      std::byte* out) {
  const std::int64_t pixels = geometry.height * geometry.width;
  const std::int64_t pixel_step = geometry.planar ? 1 : geometry.stored_channels;
  const std::int64_t channel_step = geometry.planar ? pixels : 1;
  const int channels = geometry.channels();
  for (int channel = 0; channel < channels; ++channel) {
    const Element* in = stored + (channel * channel_step);
    for (std::int64_t i = 0; i < pixels; ++i) {
      if constexpr (sizeof(Element) == 1) {
        out[(i * channels) + channel] = in[i * pixel_step];
      } else {
        const float value = std::clamp(in[i * pixel_step] * scale, 0.0F, 255.0F);
        out[(i * channels) + channel] = static_cast<std::byte>(static_cast<int>(
            value + 0.5F));  // NOLINT(bugprone-incorrect-roundings): it is not negative.
      }
    }
  }
}

/// Lays an image that `to_channels_last` has made on `background`, by the stored fourth channel.
template <class Element>
void lay_on(const Colour& background, const Element* stored, const Geometry& geometry, float white,
            std::byte* out) {
  const std::int64_t pixels = geometry.height * geometry.width;
  for (std::int64_t i = 0; i < pixels; ++i) {
    const Element stored_alpha = stored[geometry.planar ? (3 * pixels) + i : (4 * i) + 3];
    const float alpha = std::clamp(static_cast<float>(stored_alpha) / white, 0.0F, 1.0F);
    for (int channel = 0; channel < 3; ++channel) {
      std::byte& value = out[(3 * i) + channel];
      value = static_cast<std::byte>(std::lround(
          std::lerp(static_cast<float>(background.at(channel)), static_cast<float>(value), alpha)));
    }
  }
}

class PixelRows final : public LabelledDataset {
 public:
  PixelRows(const Array& array, std::vector<std::int32_t> labels, const PixelReading& reading)
      : LabelledDataset(std::move(labels)),
        array_(array),
        geometry_(geometry_of(array)),
        stored_(StoredBytes::locate(array)),
        reading_(reading) {
    array.check_written();
    if (!array.is_bytes) find_white();
  }

  bool needs_library() const { return !stored_; }
  bool is_small() const { return size() <= max_loaded_bytes / geometry_.bytes(); }

  Record get(std::int64_t index) const override {
    Record record{.label = label(index),
                  .height = static_cast<int>(geometry_.height),
                  .width = static_cast<int>(geometry_.width),
                  .channels = geometry_.channels()};
    read(index, 1, allocate_bytes(record, geometry_.bytes()).data());
    return record;
  }

  DatasetPtr load() const {
    const std::int64_t stride = std::max<std::int64_t>(1, (16 << 20) / geometry_.elements());
    Bytes pixels(size() * geometry_.bytes());
    for (std::int64_t first = 0; first < size(); first += stride) {
      read(first, std::min(stride, size() - first),
           reinterpret_cast<std::byte*>(&pixels[first * geometry_.bytes()]));
    }
    return std::make_shared<ImageArray>(geometry_.height, geometry_.width, geometry_.channels(),
                                        std::move(pixels), labels_);
  }

 private:
  /// Interpolation leaves values a little outside their range.
  static constexpr float slack = 0.02F;

  void find_white() {
    if (reading_.range > 0) {
      white_ = static_cast<float>(reading_.range);
      return;
    }
    std::vector<float> values(geometry_.elements());
    float largest = 0;
    for (const auto row : sample_rows(size())) {
      array_.read(row, 1, H5T_NATIVE_FLOAT, values.data());
      largest = std::max(largest, std::ranges::max(values));
    }
    if (array_.kind == Array::Kind::real && largest <= 1 + slack) white_ = 1;
    if (array_.kind == Array::Kind::integer && largest > 255) white_ = 65535;
  }

  void check_range(std::span<const float> values, std::int64_t first) const {
    const auto wrong = std::ranges::find_if_not(values, [&](float value) {
      return value >= -slack * white_ && (reading_.range > 0 || value <= (1 + slack) * white_);
    });
    if (wrong == values.end()) return;
    refuse(array_.place(),
           "image {} has the value {}, outside 0 to {}; save the pixels as uint8, not normalised",
           first + ((wrong - values.begin()) / geometry_.elements()), *wrong, white_);
  }

  void read_bytes(std::int64_t first, std::int64_t count, std::byte* into) const {
    if (stored_) {
      stored_->read(first * geometry_.elements(), std::span(into, count * geometry_.elements()));
      return stored_->check_unchanged();
    }
    const Lock lock;
    array_.read(first, count, H5T_NATIVE_UINT8, into);
  }

  template <class Element>
  void convert(const Element* stored, std::int64_t count, std::byte* out) const {
    for (std::int64_t i = 0; i < count; ++i) {
      to_channels_last(stored + (i * geometry_.elements()), geometry_, 255 / white_,
                       out + (i * geometry_.bytes()));
      if (!reading_.background || geometry_.stored_channels != 4) continue;
      lay_on(*reading_.background, stored + (i * geometry_.elements()), geometry_, white_,
             out + (i * geometry_.bytes()));
    }
  }

  void read(std::int64_t first, std::int64_t count, std::byte* out) const {
    const std::int64_t elements = count * geometry_.elements();
    if (!array_.is_bytes) {
      const auto stored = std::make_unique_for_overwrite<float[]>(elements);
      {
        const Lock lock;
        array_.read(first, count, H5T_NATIVE_FLOAT, stored.get());
      }
      check_range(std::span(stored.get(), elements), first);
      convert(stored.get(), count, out);
    } else if (geometry_.planar || geometry_.stored_channels == 4) {
      const auto stored = std::make_unique_for_overwrite<std::byte[]>(elements);
      read_bytes(first, count, stored.get());
      convert(stored.get(), count, out);
    } else {
      read_bytes(first, count, out);
    }
  }

  Array array_;
  Geometry geometry_;
  std::optional<StoredBytes> stored_;
  PixelReading reading_;
  float white_ = 255;
};

/// Rows of varying length, each an image file.
class FileRows final : public LabelledDataset {
 public:
  FileRows(Array array, std::vector<std::int32_t> labels)
      : LabelledDataset(std::move(labels)),
        array_(std::move(array)),
        type_(H5Tvlen_create(H5T_NATIVE_UINT8)) {
    array_.check_written();
  }

  Record get(std::int64_t index) const override {
    Record record{.label = label(index), .name = fmt::format("{}[{}]", array_.place(), index)};
    hvl_t row{};
    const Lock lock;
    array_.read(index, 1, type_.id(), &row);
    std::copy_n(static_cast<const std::byte*>(row.p), row.len,
                allocate_bytes(record, row.len).data());
    H5free_memory(row.p);
    return record;
  }

 private:
  Array array_;
  Handle type_;
};

/// Storage that was written only in part has no mark of it, but ends in zeros.
void refuse_black_end(const Array& array, const Dataset& images) {
  const auto is_black = [&](std::int64_t index) {
    const Record record = images.get(index);
    return std::ranges::all_of(record.bytes, [](std::byte one) { return one == std::byte{0}; });
  };
  const std::int64_t size = images.size();
  if (size < 3 || !is_black(size - 1) || !is_black(size - 2)) return;
  refuse(array.place(),
         "ends in images that are all zeros, so they were probably never written; make the file "
         "again, or cut the array to the images that it has");
}

}  // namespace

ArrayImages open_images(const Array& array, std::vector<std::int32_t> labels,
                        const PixelReading& reading) {
  std::string hashes = fingerprint_of(labels);
  DatasetPtr dataset;
  if (array.kind == Array::Kind::byte_strings) {
    dataset = std::make_shared<FileRows>(array, std::move(labels));
  } else {
    const auto rows = std::make_shared<PixelRows>(array, std::move(labels), reading);
    dataset = rows->needs_library() && rows->is_small() ? rows->load() : rows;
    if (rows->needs_library() && !rows->is_small()) {
      notice(array.place() +
             " must be unpacked or converted by one thread at a time; a pack of it is read faster");
    }
  }
  if (array.file.decoding().rules != ReadingRules::version_1) refuse_black_end(array, *dataset);
  for (const auto row : sample_rows(array.rows()))
    hashes += fingerprint_of(dataset->get(row).bytes);
  return {dataset, fingerprint_of(hashes)};
}

}  // namespace millrace::detail::hdf5
