#pragma once

// On Lustre and NFS, `flock` may fail or hold only within a host. So a process shows that it uses a
// folder with a lease: a file that names the process, and that it keeps changing while it lives.

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <thread>

#include <millrace/base/detail/process_mark.hpp>

namespace millrace::detail {

/// Makes a lease, renews it on a thread of its own, and removes it unless it has passed on.
class Lease {
 public:
  /// With a `name`, only one process at a time can have it. Without, each gets a file of its own.
  Lease(const std::filesystem::path& folder, std::chrono::seconds period,
        std::string_view name = "");
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  /// 0, or why the file could not be made: `EEXIST` if another process has that name.
  int error() const { return error_; }
  const std::filesystem::path& file() const { return file_; }
  /// False too once another process has taken it for abandoned.
  bool is_held() const;

  /// For a process that exits without destructors, so that the next need not wait for its leases
  /// to expire. It is safe in a signal handler.
  static void release_all();

 private:
  bool is_own(std::string_view text) const;
  void renew(std::int64_t count) const;

  std::string mark_ = new_process_mark();
  std::filesystem::path file_;
  int error_ = 0;
  std::jthread renewal_;
};

/// The text of a lease, which each renewal changes; or nothing, with the cause in `errno`.
std::optional<std::string> read_lease(const std::filesystem::path& file);

/// Who holds a lease that has a name, by its text.
MarkOwner holder_in_text(const std::string& text);
/// Who holds a lease that is one process's own. `none` for any other file.
MarkOwner holder_of(const std::filesystem::path& file);

/// Removes the leases and temporary files in `folder` whose process has ended, or is out of sight
/// and has not written for an hour. Returns whether any others are there.
bool remove_leftovers(const std::filesystem::path& folder);

}  // namespace millrace::detail
