#pragma once

#include <string>

#include <millrace/datasets/image_data.hpp>
#include <millrace/training/options.hpp>

namespace millrace::detail {

/// Throws `InputError` unless the training images have two classes or more.
void refuse_single_class(const ImageData& images, const std::string& source);

ImageDataOptions image_data_options(const TrainOptions& options);

/// Of --cache. Throws `InputError`.
std::int64_t cache_bytes(const ImageOptions& images);

}  // namespace millrace::detail
