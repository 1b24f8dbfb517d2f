#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace millrace::detail {

constexpr std::string_view npy_magic = "\x93NUMPY";

/// An array as `numpy.save` writes it.
struct NpyArray {
  /// The byte order, the kind and the size, such as "<f4".
  std::string type;
  std::vector<std::int64_t> shape;
  /// Whether the first axis runs fastest.
  bool fortran_order = false;
  /// As many as the type and the shape call for.
  std::string_view bytes;
};

/// Throws InputError, which starts with `place`, unless `content` is a whole array of numbers.
/// It may lack its last `unread` bytes, which `bytes` then lacks too.
NpyArray parse_npy(std::string_view content, const std::string& place, std::int64_t unread = 0);

}  // namespace millrace::detail
