#include <cerrno>
#include <cstdio>
#include <fstream>
#include <utility>

#include <fcntl.h>
#include <unistd.h>

#include <millrace/base/atomic_file.hpp>
#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/process_mark.hpp>
#include <millrace/base/detail/write_guard.hpp>

namespace millrace {
namespace fs = std::filesystem;

AtomicFile::AtomicFile(fs::path file)
    : path_(std::move(file)), temporary_(detail::temporary_beside(path_)) {}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) close(descriptor_);
  unlink(temporary_.c_str());
}

int AtomicFile::descriptor() {
  if (descriptor_ < 0) descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor_ < 0) detail::throw_write_error(path_);
  return descriptor_;
}

void AtomicFile::append(std::span<const char> bytes) {
  write_at(appended_, std::as_bytes(bytes));
  appended_ += bytes.size();
}

void AtomicFile::write_at(std::uint64_t offset, std::span<const std::byte> bytes) {
  if (!detail::write_at(descriptor(), bytes, offset)) detail::throw_write_error(path_);
}

void AtomicFile::allocate(std::uint64_t size) {
  const auto end = static_cast<off_t>(size);
  const bool is_full =
      fallocate(descriptor(), 0, 0, end) != 0 && (errno == ENOSPC || errno == EDQUOT);
  if (is_full || ftruncate(descriptor(), end) != 0) detail::throw_write_error(path_);
}

void AtomicFile::finish_writing() {
  // A network file system may report a failed write only as the file is closed.
  const bool has_closed = descriptor_ < 0 || close(std::exchange(descriptor_, -1)) == 0;
  if (!has_closed || !detail::has_synced(temporary_)) detail::throw_write_error(path_);
  detail::ask_guards(path_);
}

void AtomicFile::commit() {
  finish_writing();
  if (std::rename(temporary_.c_str(), path_.c_str()) != 0) detail::throw_write_error(path_);
  detail::sync_to_disk(temporary_.parent_path());
}

bool AtomicFile::commit_if_absent() {
  finish_writing();
  // A link never replaces a file that has just appeared, but not every file system has links.
  if (link(temporary_.c_str(), path_.c_str()) != 0) {
    if (std::error_code ignored; exists(symlink_status(path_, ignored))) return false;
    if (std::rename(temporary_.c_str(), path_.c_str()) != 0) detail::throw_write_error(path_);
  }
  unlink(temporary_.c_str());
  detail::sync_to_disk(temporary_.parent_path());
  return true;
}

void write_file(const fs::path& file, const std::function<void(std::ostream&)>& write) {
  AtomicFile output(file);
  std::ofstream out(output.temporary(), std::ios::binary);
  if (out) write(out);
  out.close();
  if (!out) detail::throw_write_error(file);
  output.commit();
}

void write_text_file(const fs::path& file, std::string_view text) {
  write_file(file, [&](std::ostream& out) { out << text; });
}

}  // namespace millrace
