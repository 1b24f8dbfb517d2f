#pragma once

#include <cstdint>
#include <filesystem>
#include <span>

namespace millrace::detail {

/// Writes all of `bytes`, or returns false with the cause in `errno`.
bool write_at(int descriptor, std::span<const std::byte> bytes, std::uint64_t offset);

/// Waits until a file's or a folder's contents are on the disk, or returns false with the cause in
/// `errno`.
bool has_synced(const std::filesystem::path& path);
/// The same, but throws `WriteError`.
void sync_to_disk(const std::filesystem::path& path);

/// Throws a `WriteError` with the path and the cause in `errno`.
[[noreturn]] void throw_write_error(const std::filesystem::path& file);

}  // namespace millrace::detail
