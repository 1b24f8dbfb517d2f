#pragma once

#include <chrono>
#include <exception>
#include <filesystem>
#include <functional>
#include <optional>
#include <string_view>

#include <millrace/base/atomic_file.hpp>
#include <millrace/base/detail/lease.hpp>

namespace millrace::detail {

inline constexpr const char* cache_cure = "; set MILLRACE_CACHE to a writable folder with room";

/// Throws DownloadError.
[[noreturn]] void cannot_write_cache(const std::filesystem::path& path, int error_number);

using FileWriter = std::function<void(AtomicFile&)>;

/// Replaces a file of the cache in one step. Throws DownloadError.
void write_cache_file(const std::filesystem::path& file, const FileWriter& write);
void write_cache_file(const std::filesystem::path& file, std::string_view text);

/// The same for a file that the user named. Makes its folder. Throws InputError.
void write_user_file(const std::filesystem::path& file, const FileWriter& write);

/// Makes a folder of the cache and keeps other processes from filling it meanwhile. The lock is a
/// lease, which passes on when its holder is dead, or shows no sign of life for `patience`.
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

  bool is_held() const { return lease_.has_value(); }

 private:
  void wait_for_lease(std::chrono::seconds patience, const std::function<bool()>& is_done);

  std::filesystem::path folder_;
  int exceptions_ = std::uncaught_exceptions();
  std::optional<Lease> lease_;
};

}  // namespace millrace::detail
