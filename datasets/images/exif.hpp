#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include <millrace/datasets/images/codecs.hpp>
#include <millrace/datasets/samples.hpp>

namespace millrace::detail {

enum class TiffTag : std::uint16_t {
  width = 256,
  height = 257,
  bits_per_sample = 258,
  orientation = 274,
  extra_samples = 338
};

/// A field of one whole number. Both members are 0 if it is missing.
struct TiffField {
  std::size_t value = 0;
  /// Where the value's lowest byte is.
  std::size_t lowest_byte = 0;
};

/// From the first directory of a TIFF file, or of an EXIF block, which has the same layout.
TiffField tiff_field(std::string_view tiff, TiffTag tag);

/// 1 to 8, and 1 if the block is damaged or states none.
int exif_orientation(std::string_view exif);

constexpr bool swaps_sides(int orientation) {
  return orientation >= 5;
}

/// Where a box of the upright image lies in the stored one.
Box stored_box(Box box, const ImageFile& file);

/// Turns and mirrors a stored image, or a part of one.
Image upright(Image image, int orientation);

}  // namespace millrace::detail
