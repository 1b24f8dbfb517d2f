#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <millrace/datasets/dataset.hpp>
#include <millrace/datasets/formats/hdf5/reader.hpp>

namespace millrace::detail::hdf5 {

struct ArrayImages {
  DatasetPtr dataset;
  /// Of the labels and a few images.
  std::string fingerprint;
};

/// The rows of `array` as records: bytes with channels last, or image files. There is a label for
/// each row. Needs a `Lock`. Throws InputError.
ArrayImages open_images(const Array& array, std::vector<std::int32_t> labels,
                        const PixelReading& reading);

}  // namespace millrace::detail::hdf5
