#pragma once

#include <cstdint>
#include <vector>

#include <millrace/datasets/formats/hdf5/reader.hpp>
#include <millrace/datasets/image_data.hpp>

namespace millrace::detail::hdf5 {

/// Positions in `names`, or plain numbers if there are none.
struct Labels {
  std::vector<std::int32_t> values;
  std::vector<ImageClass> names;
};

/// A label for each row of `images`, from numbers, one-hot rows or texts. `names` are the file's
/// own classes, if any. Needs a `Lock`. Throws InputError.
Labels read_labels(const Array& array, const Array& images, const std::vector<ImageClass>& names);

}  // namespace millrace::detail::hdf5
