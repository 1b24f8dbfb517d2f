#include <cerrno>
#include <chrono>
#include <span>
#include <system_error>

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <millrace/datasets/io/checksum.hpp>
#include <millrace/datasets/net/cancel.hpp>
#include <millrace/datasets/store/total_file.hpp>

namespace millrace::detail {
namespace {

bool set_record_lock(const FileDescriptor& file, short type) {
  const struct flock whole{.l_type = type};
  return fcntl(file.number(), F_OFD_SETLK, &whole) == 0;
}

}  // namespace

void cannot_write_blocks(const std::filesystem::path& folder, int cause) {
  throw CacheUnusable(fmt::format("cannot write to {}: {}", folder.string(),
                                  std::generic_category().message(cause)));
}

TotalFile::TotalFile(const std::filesystem::path& folder) : folder_(folder) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  for (open(); !try_lock(); open()) {
    if (std::chrono::steady_clock::now() > deadline) {
      throw CacheUnusable(fmt::format("a suspended process has locked {}", folder.string()));
    }
    sleep_or_cancel(std::chrono::microseconds(500));
  }
}

// Closing would not do if a forked child has the descriptor too.
TotalFile::~TotalFile() {
  if (stand_in_) {
    set_record_lock(stand_in_, F_UNLCK);
  } else {
    flock(file_.number(), LOCK_UN);
  }
}

void TotalFile::open() {
  // Someone may be deleting the folder just now.
  for (int tries = 0; tries < 8; ++tries) {
    file_ = {folder_ / total_file_name, O_RDWR | O_CREAT};
    if (file_) return;
    if (errno != ENOENT) cannot_write_blocks(folder_, errno);
    std::error_code error;
    create_directories(folder_, error);
    if (error && error.value() != ENOENT) cannot_write_blocks(folder_, error.value());
  }
  cannot_write_blocks(folder_, ENOENT);
}

bool TotalFile::try_lock() {
  if (!stand_in_) {
    if (flock(file_.number(), LOCK_EX | LOCK_NB) == 0) return true;
    if (errno == EWOULDBLOCK) return false;
    stand_in_ = {fmt::format("/dev/shm/millrace-{}.lock", short_digest(folder_.native())),
                 O_RDWR | O_CREAT};
  }
  if (set_record_lock(stand_in_, F_WRLCK)) return true;
  if (errno != EAGAIN && errno != EACCES) cannot_write_blocks(folder_, ENOLCK);
  return false;
}

std::int64_t TotalFile::take() {
  std::int64_t sum = 0;
  if (read_at(file_.number(), std::as_writable_bytes(std::span(&sum, 1)), 0) != sizeof sum) sum = 0;
  // On a full disk even this write may fail.
  if (!store(0) && ftruncate(file_.number(), 0) != 0) cannot_write_blocks(folder_, errno);
  return sum;
}

bool TotalFile::store(std::int64_t sum) {
  return write_at(file_.number(), std::as_bytes(std::span(&sum, 1)), 0);
}

}  // namespace millrace::detail
