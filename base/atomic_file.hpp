#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string_view>

#include <millrace/base/error.hpp>

namespace millrace::detail {

/// The file system has refused a write. It may take one later.
class WriteError : public Error {
 public:
  using Error::Error;
};

/// Has `write` make a temporary file beside `file`, syncs it, asks the guards, and renames it.
/// After a failure, `file` is as it was and the temporary file is gone.
void replace_file(const std::filesystem::path& file,
                  const std::function<void(const std::filesystem::path& temporary)>& write);

void replace_file(const std::filesystem::path& file, std::string_view text);

/// Writes all of `bytes`, or returns false with the cause in `errno`.
bool write_at(int descriptor, std::span<const std::byte> bytes, std::uint64_t offset);

/// Waits until a file's or a folder's contents are on the disk.
void sync_to_disk(const std::filesystem::path& path);

/// Throws a `WriteError` with the path and the cause in `errno`.
[[noreturn]] void throw_write_error(const std::filesystem::path& file);

}  // namespace millrace::detail
