#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

#include <millrace/base/detail/file_io.hpp>

namespace millrace::detail {

/// What the file system says of an open file. Times are in nanoseconds.
struct FileState {
  /// -1 for all but regular files.
  std::int64_t size = -1;
  std::int64_t modified = 0;
  /// Also moves with a new name, link, mode or owner, and cannot be set back.
  std::int64_t changed = 0;

  static FileState of(int descriptor, const std::filesystem::path& path);
  /// Of a file that is not open. The size is also -1 if it is not found, with the cause in `errno`.
  static FileState find(const std::filesystem::path& path);
  bool shows_no_write_since(const FileState& earlier) const {
    return size == earlier.size && modified == earlier.modified;
  }
};

constexpr const char* put_the_file_back = "put it back as it was, and run the same command again";

/// A file that is read for as long as a run lasts, by many threads at once. Once it is written to,
/// reading throws a plain `Error`, so that no sample takes the blame.
///
/// A file that is deleted or replaced by a rename is read on as it was. But there may be thousands
/// of shards, so one that finds half of the process's descriptors taken is opened for each read.
class WatchedFile {
 public:
  /// `cure` ends the message about a change. Throws as `throw_file_error` does.
  explicit WatchedFile(const std::filesystem::path& path, std::string cure = put_the_file_back);

  std::int64_t size() const { return state_.size; }
  std::int64_t modified() const { return state_.modified; }
  /// The range lies within `size`.
  void read(std::int64_t offset, std::span<std::byte> into) const;
  std::string read(std::int64_t offset, std::size_t count) const;
  /// For bytes that have a checksum. Call `check_unchanged` if that fails.
  void read_unchecked(std::int64_t offset, std::span<std::byte> into) const;
  void check_unchanged() const;
  /// For scattered reads; null if the file system cannot map it.
  std::shared_ptr<const char> map(std::int64_t offset, std::int64_t count) const;

 private:
  /// The kept one, or one for this read, which `reopened` then owns.
  int descriptor(FileDescriptor& reopened) const;
  void fill(int descriptor, std::int64_t offset, std::span<std::byte> into) const;
  void check(int descriptor) const;
  /// A hash of blocks from all over the file.
  std::size_t sample(int descriptor) const;
  [[noreturn]] void fail(const std::string& problem) const;

  std::filesystem::path path_, absolute_;
  std::string cure_;
  FileDescriptor kept_;
  FileState state_;
  std::size_t sample_ = 0;
  /// The `changed` at which the sample was last found the same.
  mutable std::atomic<std::int64_t> sampled_at_;
};

}  // namespace millrace::detail
