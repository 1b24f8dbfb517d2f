#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <unistd.h>

#include <millrace/base/error.hpp>
#include <millrace/datasets/io/local_path.hpp>
#include <millrace/datasets/io/raw_input.hpp>
#include <millrace/datasets/net/cancel.hpp>

namespace millrace::detail {

void refuse_to_open(const std::filesystem::path& file, int cause) {
  refuse_address_or_pattern(file);
  try {
    throw_file_error(file.string() + ": cannot be opened", cause);
  } catch (const InputError& error) {
    throw InputError(std::string(error.what()) + "; check the path and its permissions");
  }
}

RawInput::RawInput(std::filesystem::path path) : path_(std::move(path)) {
  if (std::error_code error; is_directory(path_, error)) {
    refuse(path_, "is a folder; name a file in it");
  }
  file_ = {path_, O_RDONLY};
  if (!file_) refuse_to_open(path_, errno);
  state_ = FileState::of(file_.number(), path_);
}

RawInput::RawInput(ObjectPtr object, std::size_t fetch_bytes)
    : path_(object->name()),
      state_{.size = object->size()},
      object_(std::move(object)),
      fetch_bytes_(static_cast<std::int64_t>(fetch_bytes)) {}

std::size_t RawInput::read(char* into, std::size_t count) {
  std::size_t filled = 0;
  for (std::size_t got = 1; filled < count && got > 0; filled += got) {
    got = object_ ? read_object(into + filled, count - filled)
                  : read_file(into + filled, count - filled);
    offset_ += static_cast<std::int64_t>(got);
  }
  return filled;
}

std::size_t RawInput::read_file(char* into, std::size_t count) {
  for (;;) {
    if (const ssize_t got = ::read(file_.number(), into, count); got >= 0) return got;
    if (const int cause = errno; cause != EINTR) {
      throw_file_error(path_.string() + ": cannot be read", cause);
    }
  }
}

std::size_t RawInput::read_object(char* into, std::size_t count) {
  if (offset_ >= size()) return 0;
  if (used_ == range_.size()) {
    range_ = next_range_.valid() ? next_range_.get() : bytes_at(*object_, offset_, fetch_bytes_);
    used_ = 0;
    if (offset_ > 0) fetch_ahead(offset_ + std::ssize(range_));
  }
  const std::size_t got = range_.copy(into, count, used_);
  used_ += got;
  return got;
}

void RawInput::fetch_ahead(std::int64_t offset) {
  if (offset >= size()) return;
  std::packaged_task fetch([this, offset](const std::stop_token& stop) {
    thread_stop_token() = stop;
    return bytes_at(*object_, offset, fetch_bytes_);
  });
  next_range_ = fetch.get_future();
  fetcher_ = std::jthread(std::move(fetch));
}

void RawInput::seek(std::int64_t offset) {
  if (!object_ && lseek(file_.number(), offset, SEEK_SET) < 0) {
    throw_file_error(path_.string() + ": cannot be read", errno);
  }
  fetcher_ = {};
  next_range_ = {};
  used_ = range_.size();
  offset_ = offset;
}

void RawInput::check_unchanged() const {
  if (object_ || FileState::of(file_.number(), path_).shows_no_write_since(state_)) return;
  refuse(path_, "changed while it was being read; try again once nothing writes to it");
}

}  // namespace millrace::detail
