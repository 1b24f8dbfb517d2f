#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include <millrace/datasets/io/bytes.hpp>
#include <millrace/datasets/io/watched_file.hpp>

struct gzFile_s;

namespace millrace::detail {

/// Throws as `throw_file_error` does, for an `open` that failed with `cause`.
[[noreturn]] void refuse_to_open(const std::filesystem::path& file, int cause);

/// A file or pipe that the user named, unpacked on the way if gzip, bzip2, xz or zstd packed it.
/// Throws InputError, also at the end of a file that was written to meanwhile, or SystemError.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);
  InputFile(InputFile&& other) noexcept;
  ~InputFile();

  const std::filesystem::path& path() const { return path_; }
  /// The first 512 bytes of the content, or all of a shorter one.
  std::string_view head() const { return head_; }
  bool gzipped() const { return gzipped_; }
  /// The content's size where that is known without reading it, else -1.
  std::int64_t known_size() const { return gzipped_ || unpacker_ ? -1 : state_.size; }

  /// The whole content, or its first `limit + 1` bytes if it is longer than `limit`. Memory grows
  /// with what is really there, not with `limit`. Call it once.
  Bytes read_up_to(std::size_t limit);
  /// The whole content, refused if it is longer than `mebibytes`. Call it once.
  Bytes read_all(int mebibytes);
  /// Instead of those two: the next bytes after the head, fewer than `count` only at the end.
  std::size_t read(void* into, std::size_t count);

 private:
  class Unpacker;

  std::size_t read_gzip_or_plain(void* into, std::size_t count);
  void check_unchanged() const;
  /// Empty unless the file is one sound gzip member of exactly `size` bytes.
  Bytes unpack_at_once(std::size_t size) const;

  std::filesystem::path path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
  /// Null unless the file is packed by bzip2, xz or zstd. It reads from `file_`.
  std::unique_ptr<Unpacker> unpacker_;
  std::string head_;
  /// `file_` owns it.
  int descriptor_ = -1;
  FileState state_;
  bool gzipped_ = false;
};

/// Whether `head` is the start of bzip2, xz or zstd data.
bool is_compressed(std::string_view head);

}  // namespace millrace::detail
