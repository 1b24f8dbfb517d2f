#pragma once

#include <cstdint>

#include <millrace/datasets/image_data.hpp>
#include <millrace/datasets/shards/shard_names.hpp>

namespace millrace::detail {

enum class ShardFormat : std::uint8_t { webdataset, parquet, class_folders };

/// For the formats whose samples carry their labels. Throws `InputError`.
ImageData open_labelled_shards(const ShardSet& set, ShardFormat format,
                               const ImageDataOptions& options);

}  // namespace millrace::detail
