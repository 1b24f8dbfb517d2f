#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/format.h>

namespace millrace::detail {

/// Owns a file descriptor, which no child process inherits.
class FileDescriptor {
 public:
  FileDescriptor() = default;
  /// As `open`. After a failure it is false, with the cause in `errno`.
  FileDescriptor(const char* file, int flags);
  FileDescriptor(const std::filesystem::path& file, int flags)
      : FileDescriptor(file.c_str(), flags) {}
  FileDescriptor(FileDescriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  FileDescriptor& operator=(FileDescriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  /// Leaves `errno` as it is.
  ~FileDescriptor();

  explicit operator bool() const { return number_ >= 0; }
  int number() const { return number_; }
  /// What one read of up to 1 KiB gives; empty if it fails.
  std::string read_some() const;

 private:
  int number_ = -1;
};

/// A regular file that many threads read at once. Throws as `throw_file_error` does.
class OpenFile {
 public:
  explicit OpenFile(std::string path);

  const std::string& path() const { return path_; }
  std::int64_t size() const { return size_; }
  void read(std::int64_t offset, std::span<std::byte> into) const;

 private:
  std::string path_;
  FileDescriptor descriptor_;
  std::int64_t size_ = 0;
};

/// Returns how many bytes it read, which is fewer than asked only at the file's end; or -1, with
/// the cause in `errno`.
std::int64_t read_at(int descriptor, std::span<std::byte> into, std::int64_t offset);

/// Writes all of `bytes`, or returns false with the cause in `errno`.
bool write_at(int descriptor, std::span<const std::byte> bytes, std::uint64_t offset);

/// Waits until a file's or a folder's contents are on the disk, or returns false with the cause in
/// `errno`.
bool has_synced(const std::filesystem::path& path);
/// The same, but throws `WriteError`.
void sync_to_disk(const std::filesystem::path& path);

/// The entries of `folder` whose names start so; none if it cannot be read.
std::vector<std::filesystem::path> files_with_prefix(const std::filesystem::path& folder,
                                                     std::string_view prefix);

/// Throws `InputError` with the message `FILE: problem`.
[[noreturn]] void refuse(const std::filesystem::path& file, const std::string& problem);
/// The same with a format.
template <class First, class... Rest>
[[noreturn]] void refuse(const std::filesystem::path& file,
                         fmt::format_string<First, Rest...> problem, First&& first,
                         Rest&&... rest) {
  refuse(file, fmt::format(problem, std::forward<First>(first), std::forward<Rest>(rest)...));
}

/// Throws a `WriteError` with the path and the cause in `errno`.
[[noreturn]] void throw_write_error(const std::filesystem::path& file);

}  // namespace millrace::detail
