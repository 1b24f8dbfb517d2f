#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <future>
#include <string>
#include <thread>

#include <millrace/datasets/io/watched_file.hpp>
#include <millrace/datasets/store/object.hpp>

namespace millrace::detail {

/// Throws as `throw_file_error` does, for an `open` that failed with `cause`.
[[noreturn]] void refuse_to_open(const std::filesystem::path& file, int cause);

/// The bytes of a file, a pipe or an object as they are stored, read in order.
class RawInput {
 public:
  explicit RawInput(std::filesystem::path path);
  /// Asks for `fetch_bytes` at a time. From the second range on, it fetches one ahead.
  RawInput(ObjectPtr object, std::size_t fetch_bytes);

  const std::filesystem::path& path() const { return path_; }
  bool is_file() const { return !object_; }
  /// -1 for a pipe.
  std::int64_t size() const { return state_.size; }
  std::int64_t offset() const { return offset_; }

  /// Fewer than `count` only at the end.
  std::size_t read(char* into, std::size_t count);
  /// Not for a pipe.
  void seek(std::int64_t offset);
  /// Throws InputError if the file was written to since it was opened.
  void check_unchanged() const;

 private:
  std::size_t read_file(char* into, std::size_t count);
  std::size_t read_object(char* into, std::size_t count);
  void fetch_ahead(std::int64_t offset);

  std::filesystem::path path_;
  FileState state_;
  std::int64_t offset_ = 0;
  FileDescriptor file_;

  ObjectPtr object_;
  std::int64_t fetch_bytes_ = 0;
  std::string range_;
  std::size_t used_ = 0;
  std::future<std::string> next_range_;
  std::jthread fetcher_;
};

}  // namespace millrace::detail
