#pragma once

#include <filesystem>
#include <memory>
#include <thread>

namespace millrace::detail {

/// Keeps other runs out of a folder, on any file system (see docs/reference/runs.md).
///
/// `flock` alone cannot: it fails on some, and on others holds only within a host. So the holder
/// also has a lease, a file that it changes every second. Another run takes the lease away once the
/// holder has ended, or has been silent for as long as that run has watched. No clocks are
/// compared.
class FolderLock {
 public:
  /// Makes the folder. Throws `InputError` if it cannot be written, or if another run has it.
  explicit FolderLock(std::filesystem::path folder);

  /// Throws `Error` if the lease is lost, and `WriteError` if that cannot be told for now.
  void confirm() const;

 private:
  void take_lease(int flock_error);

  std::filesystem::path folder_;
  std::shared_ptr<const int> descriptor_;
  /// Removes the file when it goes.
  std::shared_ptr<const std::filesystem::path> lease_;
  std::jthread heartbeat_;
};

}  // namespace millrace::detail
