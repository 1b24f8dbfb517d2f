#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include <millrace/datasets/io/input_file.hpp>
#include <millrace/datasets/store/object.hpp>

namespace millrace::detail {

/// A shard's content from front to back, unpacked if gzip, bzip2, xz or zstd packed it. What is
/// skipped of a plain local file is not read, and a remote shard takes one request. Throws
/// `InputError` for damage, and what the object throws.
class ShardStream {
 public:
  explicit ShardStream(ObjectPtr shard);

  bool is_compressed() const { return input_ && input_->known_size() < 0; }
  /// Gives fewer bytes than asked only at the end. No read starts before the last one has ended.
  std::size_t read(std::int64_t offset, std::span<std::byte> into);
  /// All of the content, if nothing has been read.
  void copy_to(const ByteSink& sink);

 private:
  bool advance(std::int64_t offset);

  ObjectPtr shard_;
  /// Empty for a plain local file.
  std::optional<InputFile> input_;
  std::string piece_;
  std::int64_t piece_start_ = 0;
};

}  // namespace millrace::detail
