#include <algorithm>
#include <cerrno>
#include <utility>

#include <fcntl.h>
#include <unistd.h>

#include <millrace/base/atomic_file.hpp>
#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/write_guard.hpp>
#include <millrace/stages/detail/log_file.hpp>

namespace millrace::detail {

LogFile::LogFile(std::filesystem::path path) : path_(std::move(path)) {
  open_at_end();
}

LogFile::~LogFile() {
  close(descriptor_);
}

void LogFile::open_at_end() {
  const int opened = open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  if (opened < 0) throw_write_error(path_);
  if (descriptor_ >= 0) close(descriptor_);
  descriptor_ = opened;
  size_ = std::max<off_t>(lseek(descriptor_, 0, SEEK_END), 0);
}

void LogFile::flush(bool to_disk) {
  if (!waiting_.empty()) ask_guards(absolute(path_).parent_path());
  if (!write_at(descriptor_, std::as_bytes(std::span(waiting_)), size_)) {
    const int cause = errno;
    // If this fails too, the next write covers the half line, or a resume cuts it off.
    [[maybe_unused]] const int ignored = ftruncate(descriptor_, static_cast<off_t>(size_));
    errno = cause;
    throw_write_error(path_);
  }
  size_ += waiting_.size();
  waiting_.clear();
  if (to_disk && fsync(descriptor_) != 0 && errno != EINVAL) throw_write_error(path_);
}

void LogFile::replace(std::string_view text) {
  try {
    write_text_file(path_, text);
  } catch (const WriteError&) {
    open_at_end();  // it may have failed after the renaming
    throw;
  }
  open_at_end();
}

}  // namespace millrace::detail
