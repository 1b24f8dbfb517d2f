#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include <millrace/datasets/io/bytes.hpp>
#include <millrace/datasets/io/raw_input.hpp>
#include <millrace/datasets/io/unpacker.hpp>

namespace millrace::detail {

/// A file, pipe or object that the user named, unpacked on the way if gzip, bzip2, xz or zstd
/// packed it. Throws InputError, also at the end of a file that was written to meanwhile, or
/// SystemError.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);
  /// Each request asks for `fetch_bytes`. Also throws what the object does.
  InputFile(ObjectPtr object, std::size_t fetch_bytes);

  const std::filesystem::path& path() const { return raw_->path(); }
  /// The first 512 bytes of the content, or all of a shorter one.
  std::string_view head() const { return head_; }
  bool gzipped() const { return gzipped_; }
  /// The content's size where that is known without reading it, else -1.
  std::int64_t known_size() const { return unpacker_ ? -1 : raw_->size(); }
  /// How many of the stored bytes have been read.
  std::int64_t stored_offset() const { return raw_->offset(); }

  /// The whole content, or its first `limit + 1` bytes if it is longer than `limit`. Memory grows
  /// with what is really there, not with `limit`. Call it once.
  Bytes read_up_to(std::size_t limit);
  /// The whole content, refused if it is longer than `mebibytes`. Call it once.
  Bytes read_all(int mebibytes);
  /// Instead of those two: the next bytes after the head, fewer than `count` only at the end.
  std::size_t read(void* into, std::size_t count);
  /// Where `read` goes on. Only for content of a known size.
  void seek(std::int64_t offset) { raw_->seek(offset); }

 private:
  void start();
  /// Empty unless the file is one sound gzip member of exactly `size` bytes.
  Bytes unpack_at_once(std::size_t size) const;

  std::unique_ptr<RawInput> raw_;
  /// Null unless the content is packed. It reads from `raw_`.
  std::unique_ptr<Unpacker> unpacker_;
  std::string head_;
  bool gzipped_ = false;
};

}  // namespace millrace::detail
