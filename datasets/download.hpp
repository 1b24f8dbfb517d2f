#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include <millrace/base/error.hpp>

namespace millrace {

/// Data is not in the cache and cannot be put there.
class DownloadError : public Error {
 public:
  using Error::Error;
};

/// No server was reached, or the environment forbids downloads. A server's error is never this.
class NoNetworkError : public DownloadError {
 public:
  using DownloadError::DownloadError;
};

struct RemoteFile {
  /// Its name on the server and in the cache.
  std::string name;
  /// `ALGORITHM:HEX`, such as `sha256:8d42...` or `md5:9fb6...`.
  std::string checksum;
  /// A longer answer is cut off and refused.
  std::int64_t max_bytes = 0;
};

struct Download {
  /// The data set's folder in the cache and on a mirror.
  std::string name;
  /// Addresses of folders that hold the files, tried in order. MILLRACE_MIRROR replaces them all.
  std::vector<std::string> servers;
  std::vector<RemoteFile> files;
  std::chrono::seconds connect_timeout{4};
  /// How long a transfer, ours or another process's, may stand still.
  std::chrono::seconds stall_timeout{10};
};

/// MILLRACE_CACHE, else $XDG_CACHE_HOME/millrace, else ~/.cache/millrace. It need not exist.
std::filesystem::path cache_folder();

/// Returns the cache's folder for `download`, after fetching each file that is missing or fails
/// its checksum. Any number of processes may call it at once. Throws DownloadError.
std::filesystem::path fetch(const Download& download);

}  // namespace millrace
