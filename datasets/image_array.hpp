#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <millrace/datasets/dataset.hpp>

namespace millrace {

/// Images of one size, held in memory. A record is a view of one image's raw bytes.
class ImageArray : public Dataset {
 public:
  /// `pixels` is [count, height, width, channels]. With no `labels`, every label is -1.
  ImageArray(int height, int width, int channels, std::vector<std::uint8_t> pixels,
             std::vector<std::int32_t> labels);

  std::int64_t size() const override { return size_; }
  Record get(std::int64_t index) const override;
  std::int32_t label(std::int64_t index) const override;

  int height() const { return height_; }
  int width() const { return width_; }
  int channels() const { return channels_; }
  /// The largest label plus one; 0 without labels.
  int classes() const { return classes_; }
  /// 16 hexadecimal digits that tell one data set from another, computed on each call.
  std::string fingerprint() const;

 private:
  int height_;
  int width_;
  int channels_;
  int classes_ = 0;
  std::int64_t size_ = 0;
  std::vector<std::uint8_t> pixels_;
  std::vector<std::int32_t> labels_;
};

}  // namespace millrace
