#pragma once

#include <string>

#include <millrace/datasets/image_data.hpp>

namespace millrace::detail {

/// Throws `InputError` unless the training images have two classes or more.
void refuse_single_class(const ImageData& images, const std::string& source);

}  // namespace millrace::detail
