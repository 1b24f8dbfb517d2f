#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include <millrace/datasets/io/raw_input.hpp>

namespace millrace::detail {

/// A stream of gzip, bzip2, xz or zstd, which may be several files joined.
class Unpacker {
 public:
  /// Null unless `head`, which has been read from `input` already, starts such a stream.
  static std::unique_ptr<Unpacker> open(const std::string& head, RawInput& input);
  virtual ~Unpacker() = default;

  /// Fewer than `count` only at the end. Throws InputError, and whatever the input throws.
  virtual std::size_t read(char* into, std::size_t count) = 0;
};

bool is_gzipped(std::string_view head);

/// Whether `head` is the start of bzip2, xz or zstd data.
bool is_compressed(std::string_view head);

}  // namespace millrace::detail
