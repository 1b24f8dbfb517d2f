#pragma once

// Shards that a folder has twice or lacks, be they of images, text or a table.

#include <filesystem>
#include <string>

#include <millrace/datasets/text/data_file.hpp>

namespace millrace::detail {

/// `files` are those of `folder` that will be read. Throws `InputError` if one is a copy of
/// another, or from another export. Returns a notice of the shards that are missing, or nothing.
[[nodiscard]] std::string check_shard_series(const std::filesystem::path& folder,
                                             const FilePaths& files);

/// Whether it is named as a shard that is still being downloaded, as `train-002.tar.part`.
bool is_unfinished_shard(const std::filesystem::path& file);
inline constexpr const char* why_unfinished = "named as an unfinished download";

}  // namespace millrace::detail
