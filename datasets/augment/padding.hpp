#pragma once

#include <vector>

#include <millrace/datasets/augment/resample.hpp>
#include <millrace/datasets/transforms.hpp>

namespace millrace::detail {

/// A box of an image that is padded as a `RandomCrop` says.
class PaddedBox {
 public:
  /// `box` is what `box_of` drew.
  PaddedBox(const RandomCrop& crop, Size image, const Box& box);

  /// The part of the image that the box shows, or one pixel if it shows none.
  Box needed() const { return needed_; }
  /// `source` is that part.
  Image apply(const Pixels& source) const;

 private:
  Box box_;
  /// The part of the box that lies on the image.
  Box inside_;
  Colour fill_;
  /// Which of the image's each row and column shows. Empty for constant padding.
  std::vector<int> rows_;
  std::vector<int> columns_;
  Box needed_;
};

}  // namespace millrace::detail
