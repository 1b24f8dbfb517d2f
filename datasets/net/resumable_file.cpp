#include <cerrno>
#include <cstdio>
#include <functional>
#include <map>
#include <random>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <millrace/base/environment.hpp>
#include <millrace/datasets/io/checksum.hpp>
#include <millrace/datasets/net/cache_files.hpp>
#include <millrace/datasets/net/resumable_file.hpp>

namespace millrace::detail {
namespace fs = std::filesystem;

// The name is .resume-TARGET-VERSION-RANDOM@HOST, with digests for the first two.
ResumableFile::ResumableFile(fs::path target, bool takes_over)
    : target_(std::move(target)),
      prefix_(fmt::format(".resume-{}-", short_digest(target_.filename().string()))) {
  if (takes_over) take_over();
}

ResumableFile::~ResumableFile() {
  if (!can_resume()) discard();
}

bool ResumableFile::can_resume() const {
  return size_ > 0 && !is_of("");
}

bool ResumableFile::is_of(const std::string& version) const {
  return version_digest_ == short_digest(version);
}

bool ResumableFile::is_lost() const {
  return access(path_.c_str(), F_OK) != 0;
}

void ResumableFile::start(const std::string& version) {
  discard();
  choose_name(short_digest(version));
  std::error_code ignored;
  fs::create_directories(target_.parent_path(), ignored);
  open();
}

void ResumableFile::append(std::span<const char> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(file_.number(), bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) cannot_write_cache(target_, errno);
    size_ += written;
    bytes = bytes.subspan(written);
  }
}

void ResumableFile::discard() {
  file_ = {};
  size_ = 0;
  if (!path_.empty()) unlink(std::exchange(path_, {}).c_str());
}

void ResumableFile::publish() {
  if (fsync(file_.number()) != 0 || std::rename(path_.c_str(), target_.c_str()) != 0) {
    const int number = errno;
    discard();  // after a failed sync, it may have holes
    cannot_write_cache(target_, number);
  }
  path_.clear();
  discard();
}

void ResumableFile::choose_name(std::string version_digest) {
  version_digest_ = std::move(version_digest);
  path_ = target_.parent_path() / fmt::format("{}{}-{:08x}@{}", prefix_, version_digest_,
                                              std::random_device{}(), host_name());
}

void ResumableFile::open() {
  file_ = {path_, O_WRONLY | O_CREAT | O_APPEND};
  if (!file_) cannot_write_cache(target_, errno);
  flock(file_.number(), LOCK_EX | LOCK_NB);
  size_ = lseek(file_.number(), 0, SEEK_END);
}

void ResumableFile::take_over() {
  std::error_code error;
  std::multimap<std::uintmax_t, fs::path, std::greater<>> parts;
  for (const fs::path& part : files_with_prefix(target_.parent_path(), prefix_)) {
    if (const auto size = fs::file_size(part, error); !error) parts.emplace(size, part);
  }
  for (const auto& [size, part] : parts) {
    const std::string name = part.filename().string().substr(prefix_.size());
    FileDescriptor left(part, O_RDWR);
    const bool is_locked_by_us = left && flock(left.number(), LOCK_EX | LOCK_NB) == 0;
    const bool is_alive = left && !is_locked_by_us && errno == EWOULDBLOCK;
    left = {};
    if (!file_) {
      choose_name(name.substr(0, name.find('-')));
      // Locks may be missing, or hold only within a host. A copy is safe even from a live writer.
      if (is_locked_by_us && name.ends_with('@' + host_name())) {
        fs::rename(part, path_, error);
      } else {
        fs::copy_file(part, path_, error);
      }
      error ? discard() : open();
    }
    if (!is_alive) fs::remove(part, error);
  }
}

}  // namespace millrace::detail
