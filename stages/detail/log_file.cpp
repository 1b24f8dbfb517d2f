#include <algorithm>
#include <cerrno>
#include <utility>

#include <fcntl.h>
#include <unistd.h>

#include <millrace/base/atomic_file.hpp>
#include <millrace/base/detail/write_guard.hpp>
#include <millrace/stages/detail/log_file.hpp>

namespace millrace::detail {

LogFile::LogFile(std::filesystem::path path) : path_(std::move(path)) {
  open_at_end();
}

void LogFile::open_at_end() {
  FileDescriptor opened(path_, O_WRONLY | O_CREAT);
  if (!opened) throw_write_error(path_);
  file_ = std::move(opened);
  size_ = std::max<off_t>(lseek(file_.number(), 0, SEEK_END), 0);
}

void LogFile::flush(bool to_disk) {
  if (!waiting_.empty()) ask_guards(absolute(path_).parent_path());
  if (!write_at(file_.number(), std::as_bytes(std::span(waiting_)), size_)) {
    const int cause = errno;
    // If this fails too, the next write covers the half line, or a resume cuts it off.
    [[maybe_unused]] const int ignored = ftruncate(file_.number(), static_cast<off_t>(size_));
    errno = cause;
    throw_write_error(path_);
  }
  size_ += waiting_.size();
  waiting_.clear();
  if (to_disk && fsync(file_.number()) != 0 && errno != EINVAL) throw_write_error(path_);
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
