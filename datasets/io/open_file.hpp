#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include <millrace/datasets/dataset.hpp>

namespace millrace::detail {

/// No image file, and no record of any data set, is larger.
constexpr std::int64_t max_record_bytes = std::int64_t{512} << 20U;

/// A regular file that many threads read at once. Throws as `throw_file_error` does.
class OpenFile {
 public:
  explicit OpenFile(std::string path);
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile();

  const std::string& path() const { return path_; }
  std::int64_t size() const { return size_; }
  void read(std::int64_t offset, std::span<std::byte> into) const;

 private:
  std::string path_;
  int descriptor_;
  std::int64_t size_ = 0;
};

/// Gives `record` bytes of its own, which are not initialised, and returns them.
std::span<std::byte> allocate_bytes(Record& record, std::size_t size);

/// A record of the file's bytes, with the path as its name. Throws InputError.
Record read_file_record(std::string path);

}  // namespace millrace::detail
