#include <algorithm>
#include <cerrno>
#include <system_error>

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/heartbeat.hpp>
#include <millrace/base/error.hpp>

namespace millrace::detail {
namespace fs = std::filesystem;

void refuse(const fs::path& file, const std::string& problem) {
  throw InputError(file.string() + ": " + problem);
}

void throw_write_error(const fs::path& file) {
  const std::error_code cause(errno, std::generic_category());
  throw WriteError("cannot write " + file.string() + ": " + cause.message());
}

namespace {

// Long work goes in pieces of this size, so that a slow disk is not taken for a hang.
constexpr std::size_t piece_bytes = 16 << 20;

[[noreturn]] void cannot_read(const std::string& path, int cause) {
  std::error_code not_a_link;
  const auto target = std::filesystem::read_symlink(path, not_a_link);
  throw_file_error(fmt::format("{}: {}cannot be read", path,
                               not_a_link ? "" : "is a link to " + target.string() + ", which "),
                   cause);
}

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

FileDescriptor::FileDescriptor(const char* file, int flags)
    : number_(open(file, flags | O_CLOEXEC, 0666)) {}

FileDescriptor::~FileDescriptor() {
  const int cause = errno;
  if (number_ >= 0) close(number_);
  errno = cause;
}

std::string FileDescriptor::read_some() const {
  std::string text(1024, '\0');
  text.resize(std::max<ssize_t>(read(number_, text.data(), text.size()), 0));
  return text;
}

// Without O_NONBLOCK, opening a pipe would wait for a writer.
OpenFile::OpenFile(std::string path)
    : path_(std::move(path)), descriptor_(path_.c_str(), O_RDONLY | O_NONBLOCK) {
  struct stat status{};
  if (!descriptor_ || fstat(descriptor_.number(), &status) != 0) cannot_read(path_, errno);
  if (!S_ISREG(status.st_mode)) refuse(path_, "is not a regular file");
  size_ = status.st_size;
}

void OpenFile::read(std::int64_t offset, std::span<std::byte> into) const {
  const std::int64_t got = read_at(descriptor_.number(), into, offset);
  if (got < 0) cannot_read(path_, errno);
  if (got < std::ssize(into)) {
    refuse(path_, fmt::format("was cut off before byte {} while in use", offset + got));
  }
}

std::int64_t read_at(int descriptor, std::span<std::byte> into, std::int64_t offset) {
  std::int64_t done = 0;
  while (done < std::ssize(into)) {
    const ssize_t count = pread(descriptor, &into[done], into.size() - done, offset + done);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return -1;
    if (count > 0) done += count;
  }
  return done;
}

bool has_synced(const fs::path& path) {
  const FileDescriptor file(path, O_RDONLY);
  // Some file systems cannot sync a folder, and say so with EINVAL.
  return file && has_written_back(file.number()) && (fsync(file.number()) == 0 || errno == EINVAL);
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

std::vector<fs::path> files_with_prefix(const fs::path& folder, std::string_view prefix) {
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    if (entry->path().filename().string().starts_with(prefix)) files.push_back(*entry);
  }
  return files;
}

}  // namespace millrace::detail
