#pragma once

#include <chrono>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <thread>
#include <vector>

namespace millrace::detail {

using FileHandle = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

/// `std::fopen`: null if it fails, with the cause in errno.
FileHandle open_in_cache(const std::filesystem::path& path, const char* mode);

/// Throws DownloadError.
[[noreturn]] void cannot_write_cache(const std::filesystem::path& path, int error_number);

std::vector<std::filesystem::path> files_with_prefix(const std::filesystem::path& folder,
                                                     std::string_view prefix);

/// Makes a folder of the cache and keeps other processes from filling it meanwhile. The lock is a
/// file that its holder touches every second, so it holds between hosts and needs no `flock`. It
/// passes on when its holder is dead, or shows no sign of life for `patience`.
///
/// It only saves work, so a process that waits goes on without it once `is_done`, or when a holder
/// ends in an exception: else each in turn would take as long to meet the same failure.
class CacheLock {
 public:
  CacheLock(std::filesystem::path folder, std::chrono::seconds patience,
            const std::function<bool()>& is_done = {});
  CacheLock(const CacheLock&) = delete;
  CacheLock& operator=(const CacheLock&) = delete;
  ~CacheLock();

  bool is_held() const { return file_ != nullptr; }

 private:
  std::filesystem::path folder_;
  int exceptions_ = std::uncaught_exceptions();
  FileHandle file_;
  std::jthread heartbeat_;
};

/// A hidden file of its own that either becomes `target` in one step or is removed.
class PartialFile {
 public:
  explicit PartialFile(std::filesystem::path target);
  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;
  ~PartialFile();

  const std::filesystem::path& path() const { return path_; }
  void append(std::span<const char> bytes);
  void publish();

 private:
  std::filesystem::path target_;
  std::filesystem::path path_;
  FileHandle file_;
};

}  // namespace millrace::detail
