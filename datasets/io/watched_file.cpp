#include <algorithm>
#include <cerrno>
#include <functional>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <millrace/base/error.hpp>
#include <millrace/datasets/io/input_file.hpp>
#include <millrace/datasets/io/watched_file.hpp>

namespace millrace::detail {
namespace {

// Without O_NONBLOCK, opening a pipe would wait for a writer.
constexpr int watched_file_flags = O_RDONLY | O_NONBLOCK;

FileState file_state_in(const struct stat& status) {
  if (!S_ISREG(status.st_mode)) return {};
  const auto nanoseconds = [](const timespec& time) {
    return static_cast<std::int64_t>((std::uint64_t{1'000'000'000} * time.tv_sec) + time.tv_nsec);
  };
  return {status.st_size, nanoseconds(status.st_mtim), nanoseconds(status.st_ctim)};
}

}  // namespace

FileState FileState::of(int descriptor, const std::filesystem::path& path) {
  struct stat status{};
  if (fstat(descriptor, &status) != 0) {
    const int cause = errno;
    throw SystemError(
        fmt::format("{}: cannot be read any more ({}); check that it is still there, "
                    "and run the same command again",
                    path.string(), std::generic_category().message(cause)));
  }
  return file_state_in(status);
}

FileState FileState::find(const std::filesystem::path& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? file_state_in(status) : FileState{};
}

WatchedFile::WatchedFile(const std::filesystem::path& path, std::string cure)
    : path_(path), cure_(std::move(cure)), kept_(path, watched_file_flags) {
  if (!kept_) refuse_to_open(path, errno);
  state_ = FileState::of(kept_.number(), path);
  if (state_.size < 0) refuse(path, "is not a regular file");
  sampled_at_ = state_.changed;
  sample_ = sample(kept_.number());
  // A new descriptor is the lowest that is free.
  if (kept_.number() >= sysconf(_SC_OPEN_MAX) / 2) {
    kept_ = {};
    absolute_ = absolute(path);
  }
}

int WatchedFile::descriptor(FileDescriptor& reopened) const {
  if (kept_) return kept_.number();
  reopened = {absolute_, watched_file_flags};
  if (reopened) return reopened.number();
  const int cause = errno;
  try {
    throw_file_error(path_.string() + ": cannot be opened again", cause);
  } catch (const InputError&) {
    fail(fmt::format("is gone ({})", std::generic_category().message(cause)));
  }
}

void WatchedFile::fail(const std::string& problem) const {
  throw Error(fmt::format("{}: {}; {}", path_.string(), problem, cure_));
}

void WatchedFile::fill(int descriptor, std::int64_t offset, std::span<std::byte> into) const {
  const std::int64_t got = read_at(descriptor, into, offset);
  if (got < 0) {
    const std::string cause = std::generic_category().message(errno);
    throw SystemError(fmt::format("{}: cannot be read any more ({}); check its disk, or {}",
                                  path_.string(), cause, cure_));
  }
  if (got < std::ssize(into)) fail("changed while it was in use: it was cut off");
}

std::size_t WatchedFile::sample(int descriptor) const {
  constexpr std::int64_t blocks = 8;
  const std::int64_t each = std::min<std::int64_t>(size(), 4096);
  std::string bytes(blocks * each, '\0');
  for (std::int64_t i = 0; i < blocks; ++i) {
    fill(descriptor, (size() - each) / (blocks - 1) * i,
         std::as_writable_bytes(std::span(bytes)).subspan(i * each, each));
  }
  return std::hash<std::string>{}(bytes);
}

void WatchedFile::check(int descriptor) const {
  const FileState now = FileState::of(descriptor, path_);
  if (now.size != size()) {
    fail(fmt::format("changed while it was in use: it had {} bytes, and has {}", size(), now.size));
  }
  // Copying tools can set the time of the last write back.
  if (now.modified != modified() || (now.changed != sampled_at_ && sample(descriptor) != sample_)) {
    fail("changed while it was in use: it was written to");
  }
  if (now.changed != sampled_at_) sampled_at_ = now.changed;
}

// A write moves the time before it moves any byte, so the check comes last.
void WatchedFile::read(std::int64_t offset, std::span<std::byte> into) const {
  FileDescriptor reopened;
  const int number = descriptor(reopened);
  fill(number, offset, into);
  check(number);
}

std::string WatchedFile::read(std::int64_t offset, std::size_t count) const {
  std::string bytes(count, '\0');
  read(offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

void WatchedFile::read_unchecked(std::int64_t offset, std::span<std::byte> into) const {
  FileDescriptor reopened;
  fill(descriptor(reopened), offset, into);
}

std::shared_ptr<const char> WatchedFile::map(std::int64_t offset, std::int64_t count) const {
  FileDescriptor reopened;
  const int file = descriptor(reopened);
  check(file);
  const std::int64_t skipped = offset % sysconf(_SC_PAGESIZE);
  const std::size_t length = skipped + count;
  void* start = mmap(nullptr, length, PROT_READ, MAP_PRIVATE, file, offset - skipped);
  if (start == MAP_FAILED) return nullptr;
  madvise(start, length, MADV_RANDOM);
  return {static_cast<const char*>(start) + skipped, [=](const char*) { munmap(start, length); }};
}

void WatchedFile::check_unchanged() const {
  FileDescriptor reopened;
  check(descriptor(reopened));
}

}  // namespace millrace::detail
