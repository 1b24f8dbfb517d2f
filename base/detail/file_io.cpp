#include <algorithm>
#include <cerrno>
#include <system_error>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/heartbeat.hpp>
#include <millrace/base/error.hpp>

namespace millrace::detail {
namespace fs = std::filesystem;

void throw_write_error(const fs::path& file) {
  const std::error_code cause(errno, std::generic_category());
  throw WriteError("cannot write " + file.string() + ": " + cause.message());
}

namespace {

// Long work goes in pieces of this size, so that a slow disk is not taken for a hang.
constexpr std::size_t piece_bytes = 16 << 20;

bool has_written_back(int descriptor) {
  constexpr auto piece = static_cast<off_t>(piece_bytes);
  struct stat file{};
  if (fstat(descriptor, &file) != 0 || !S_ISREG(file.st_mode) || file.st_size <= piece) return true;
  constexpr unsigned how =
      SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
  for (off_t at = 0; at < file.st_size; at += piece) {
    // A failed write is reported only once, so fsync would not repeat it.
    if (sync_file_range(descriptor, at, piece, how) != 0) {
      return errno != EIO && errno != ENOSPC && errno != EDQUOT;
    }
    Heartbeat::beat();
  }
  return true;
}

}  // namespace

bool has_synced(const fs::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return false;
  const int cause = has_written_back(descriptor) && fsync(descriptor) == 0 ? 0 : errno;
  close(descriptor);
  errno = cause;
  // Some file systems cannot sync a folder, and say so with EINVAL.
  return cause == 0 || cause == EINVAL;
}

void sync_to_disk(const fs::path& path) {
  if (!has_synced(path)) throw_write_error(path);
}

bool write_at(int descriptor, std::span<const std::byte> bytes, std::uint64_t offset) {
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t count =
        pwrite(descriptor, &bytes[done], std::min(bytes.size() - done, piece_bytes),
               static_cast<off_t>(offset + done));
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) done += count;
    Heartbeat::beat();
  }
  return true;
}

}  // namespace millrace::detail
