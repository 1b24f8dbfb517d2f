#include <algorithm>
#include <cerrno>
#include <functional>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <millrace/base/error.hpp>
#include <millrace/datasets/io/input_file.hpp>
#include <millrace/datasets/io/watched_file.hpp>

namespace millrace::detail {
namespace {

// Without O_NONBLOCK, opening a pipe would wait for a writer.
constexpr int watched_file_flags = O_RDONLY | O_CLOEXEC | O_NONBLOCK;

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
  if (!S_ISREG(status.st_mode)) return {};
  const auto nanoseconds = [](const timespec& time) {
    return static_cast<std::int64_t>((std::uint64_t{1'000'000'000} * time.tv_sec) + time.tv_nsec);
  };
  return {status.st_size, nanoseconds(status.st_mtim), nanoseconds(status.st_ctim)};
}

/// The kept one, or one for this read.
class WatchedFile::Descriptor {
 public:
  explicit Descriptor(int owned) : number_(owned), owns_(true) {}
  explicit Descriptor(const WatchedFile& file) : number_(file.kept_), owns_(file.kept_ < 0) {
    if (owns_) number_ = open(file.absolute_.c_str(), watched_file_flags);
    if (number_ >= 0) return;
    const int cause = errno;
    try {
      throw_file_error(file.path_.string() + ": cannot be opened again", cause);
    } catch (const InputError&) {
      file.fail(fmt::format("is gone ({})", std::generic_category().message(cause)));
    }
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (owns_) close(number_);
  }

  int number() const { return number_; }
  int release() {
    owns_ = false;
    return number_;
  }

 private:
  int number_;
  bool owns_;
};

WatchedFile::WatchedFile(const std::filesystem::path& path, std::string cure)
    : path_(path), cure_(std::move(cure)) {
  const int number = open(path.c_str(), watched_file_flags);
  if (number < 0) refuse_to_open(path, errno);
  Descriptor opened(number);
  state_ = FileState::of(number, path);
  if (state_.size < 0) refuse(path, "is not a regular file");
  sampled_at_ = state_.changed;
  sample_ = sample(number);
  // A new descriptor is the lowest that is free.
  if (number < sysconf(_SC_OPEN_MAX) / 2) {
    kept_ = opened.release();
  } else {
    absolute_ = absolute(path);
  }
}

WatchedFile::~WatchedFile() {
  if (kept_ >= 0) close(kept_);
}

void WatchedFile::fail(const std::string& problem) const {
  throw Error(fmt::format("{}: {}; {}", path_.string(), problem, cure_));
}

void WatchedFile::fill(int descriptor, std::int64_t offset, std::span<std::byte> into) const {
  while (!into.empty()) {
    const ssize_t got = pread(descriptor, into.data(), into.size(), offset);
    if (got == 0) fail("changed while it was in use: it was cut off");
    if (got < 0) {
      const int cause = errno;
      if (cause == EINTR) continue;
      throw SystemError(fmt::format("{}: cannot be read any more ({}); check its disk, or {}",
                                    path_.string(), std::generic_category().message(cause), cure_));
    }
    offset += got;
    into = into.subspan(got);
  }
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
  const Descriptor descriptor(*this);
  fill(descriptor.number(), offset, into);
  check(descriptor.number());
}

std::string WatchedFile::read(std::int64_t offset, std::size_t count) const {
  std::string bytes(count, '\0');
  read(offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

void WatchedFile::read_unchecked(std::int64_t offset, std::span<std::byte> into) const {
  fill(Descriptor(*this).number(), offset, into);
}

void WatchedFile::check_unchanged() const {
  check(Descriptor(*this).number());
}

}  // namespace millrace::detail
