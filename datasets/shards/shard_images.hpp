#pragma once

#include <cstdint>
#include <string>

#include <millrace/datasets/dataset.hpp>

namespace millrace::detail {

/// Whether `data` is named as a shard or a list of them is, or is a folder or S3 prefix of shards.
bool names_shards(const std::string& data);

/// All images of those shards, in their order and with no labels. Throws `InputError`.
DatasetPtr images_in_shards(const std::string& data, std::int64_t cache_bytes);

}  // namespace millrace::detail
