#pragma once

#include <cstdint>
#include <filesystem>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/error.hpp>

namespace millrace::detail {

/// The folder takes no block now, as when its disk is full or it is read-only.
class CacheUnusable : public SystemError {
 public:
  using SystemError::SystemError;
};

/// Throws `CacheUnusable`.
[[noreturn]] void cannot_write_blocks(const std::filesystem::path& folder, int cause);

inline constexpr const char* total_file_name = "total";

/// The file that holds the sum of a folder of blocks, locked against the host's other processes. It
/// makes the folder. Throws `CacheUnusable`.
class TotalFile {
 public:
  explicit TotalFile(const std::filesystem::path& folder);
  TotalFile(const TotalFile&) = delete;
  TotalFile& operator=(const TotalFile&) = delete;
  ~TotalFile();

  /// The sum, or 0 if it is not known. So it stays until `store`, in case this process dies.
  std::int64_t take();
  bool store(std::int64_t sum);

 private:
  void open();
  bool try_lock();

  const std::filesystem::path& folder_;
  FileDescriptor file_;
  /// Is locked instead, where the folder's file system has no locks.
  FileDescriptor stand_in_;
};

}  // namespace millrace::detail
