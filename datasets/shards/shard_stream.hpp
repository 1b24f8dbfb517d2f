#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include <millrace/datasets/store/object.hpp>

namespace millrace::detail {

/// A shard's content from front to back, unpacked if gzip, bzip2, xz or zstd packed it. What is
/// skipped of a plain local file is not read, and a remote shard takes one request. Throws
/// `InputError` for damage, and what the object throws.
class ShardStream {
 public:
  explicit ShardStream(ObjectPtr shard);
  ShardStream(const ShardStream&) = delete;
  ShardStream& operator=(const ShardStream&) = delete;

  bool is_compressed() const { return is_compressed_; }
  /// Gives fewer bytes than asked only at the end. No read starts before the last one has ended.
  std::size_t read(std::int64_t offset, std::span<std::byte> into);
  /// All of the content, if nothing has been read.
  void copy_to(const ByteSink& sink);

 private:
  bool advance(std::int64_t offset);

  ObjectPtr shard_;
  /// Each piece lasts until the next is asked for. The last is empty. Null for a plain local file.
  std::function<std::string_view()> next_piece_;
  std::string buffer_;
  std::string_view piece_;
  std::int64_t piece_start_ = 0;
  bool is_compressed_ = false;
};

/// The first `most` bytes of an object, or all of a shorter one.
std::string start_of(const Object& object, std::int64_t most);

}  // namespace millrace::detail
