#pragma once

#include <exception>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include <millrace/datasets/io/input_file.hpp>

struct archive;

namespace millrace::detail {

/// The files of a tar, zip or 7z archive, in their order. Nothing is written. Throws InputError.
class Archive {
 public:
  explicit Archive(const std::filesystem::path& file);
  Archive(const Archive&) = delete;
  Archive& operator=(const Archive&) = delete;

  /// False if the file is no archive at all; then nothing else may be called.
  bool is_archive() const { return is_archive_; }
  /// The next file's path within the archive.
  std::optional<std::string> next();
  /// The content of the file that `next` named. Nothing past 2 GiB is unpacked.
  Bytes read();

 private:
  int open_gzipped();
  void check_size(std::int64_t more);
  [[noreturn]] void fail() const;

  InputFile input_;
  Bytes block_;
  std::exception_ptr input_error_;
  std::unique_ptr<archive, int (*)(archive*)> archive_;
  std::int64_t unpacked_ = 0;
  std::int64_t stated_size_ = 0;
  bool is_archive_ = false;
};

}  // namespace millrace::detail
