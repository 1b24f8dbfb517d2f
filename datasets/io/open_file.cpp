#include <cerrno>
#include <filesystem>
#include <memory>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <millrace/base/error.hpp>
#include <millrace/datasets/io/input_file.hpp>
#include <millrace/datasets/io/open_file.hpp>
#include <millrace/datasets/memory_claim.hpp>

namespace millrace::detail {
namespace {

[[noreturn]] void cannot_read(const std::string& path, int cause) {
  std::error_code not_a_link;
  const auto target = std::filesystem::read_symlink(path, not_a_link);
  throw_file_error(fmt::format("{}: {}cannot be read", path,
                               not_a_link ? "" : "is a link to " + target.string() + ", which "),
                   cause);
}

}  // namespace

// Without O_NONBLOCK, opening a pipe would wait for a writer.
OpenFile::OpenFile(std::string path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) cannot_read(path_, errno);
  struct stat status{};
  const int cause = fstat(descriptor_, &status) == 0 ? 0 : errno;
  if (cause != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    if (cause != 0) cannot_read(path_, cause);
    refuse(path_, "is not a regular file");
  }
  size_ = status.st_size;
}

OpenFile::~OpenFile() {
  close(descriptor_);
}

void OpenFile::read(std::int64_t offset, std::span<std::byte> into) const {
  while (!into.empty()) {
    const ssize_t got = pread(descriptor_, into.data(), into.size(), offset);
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) cannot_read(path_, errno);
    if (got == 0) refuse(path_, fmt::format("was cut off before byte {} while in use", offset));
    offset += got;
    into = into.subspan(got);
  }
}

std::span<std::byte> allocate_bytes(Record& record, std::size_t size) {
  claim_memory(static_cast<std::int64_t>(size));
  auto owner = std::make_shared_for_overwrite<std::byte[]>(size);
  const std::span bytes(owner.get(), size);
  record.bytes = bytes;
  record.owner = std::move(owner);
  return bytes;
}

Record read_file_record(std::string path) {
  const OpenFile file(path);
  if (file.size() > max_record_bytes) {
    refuse(path, fmt::format("has {} bytes, over the limit of {} MiB for an image file",
                             file.size(), max_record_bytes >> 20U));
  }
  Record record{.name = std::move(path)};
  file.read(0, allocate_bytes(record, file.size()));
  return record;
}

}  // namespace millrace::detail
