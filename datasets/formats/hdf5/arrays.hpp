#pragma once

#include <vector>

#include <millrace/datasets/formats/hdf5/reader.hpp>
#include <millrace/datasets/image_data.hpp>

namespace millrace::detail::hdf5 {

/// Finds the images, labels and class names among the datasets of `files`, by their shapes and
/// names. Needs a `Lock`. Throws InputError.
ImageData open_arrays(const std::vector<File>& files, const ImageDataOptions& options);

}  // namespace millrace::detail::hdf5
