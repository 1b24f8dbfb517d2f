#pragma once

#include <string>

#include <millrace/datasets/folders/listing.hpp>
#include <millrace/datasets/image_data.hpp>

namespace millrace::detail {

/// Whether there are shards in or below a folder, and no images that could be the data.
bool holds_shards(const Folder& top, const ImageDataOptions& options);

/// Opens the tars, zips or Parquet files that `data` names: a file, a folder, a list or an address.
/// A test set is `test`, also if there is no `val`. Throws `InputError`.
ImageData open_shards(const std::string& data, ImageDataOptions options);

}  // namespace millrace::detail
