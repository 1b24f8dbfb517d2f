#pragma once

#include <filesystem>
#include <string>

#include <millrace/datasets/net/cache_files.hpp>

namespace millrace::detail {

/// Where Hugging Face's own libraries have put this file of the main branch; empty if they have
/// not.
std::filesystem::path find_in_hugging_face_cache(const std::string& model, const std::string& file);

/// Whether they have recorded that the main branch has no such file.
bool is_absent_in_hugging_face_cache(const std::string& model, const std::string& file);

/// Whether the hub had no file for this place of our cache when it was last asked.
bool was_absent(const std::filesystem::path& file);
/// Does nothing where the cache is read-only.
void record_absence(const std::filesystem::path& file);

/// Whether `file` is there, and still has the checksum that it was published with, if any.
bool is_intact(const std::filesystem::path& file);

/// Makes `partial` the file `target`, and keeps `checksum`, which may be empty, for `is_intact`.
void publish_with_checksum(PartialFile& partial, const std::filesystem::path& target,
                           const std::string& checksum);

}  // namespace millrace::detail
