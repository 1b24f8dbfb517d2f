#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

namespace millrace::detail {

constexpr std::string_view npy_magic = "\x93NUMPY";

struct NpyIds {
  /// From here to the end of the file: little-endian, and row after row.
  std::int64_t offset = 0;
  std::uint16_t id_bytes = 0;
};

/// The ids in a file of `size` bytes that `numpy.save` wrote, and that starts with `head`. Throws
/// InputError unless it is an array of integers with one or two dimensions.
NpyIds find_npy_ids(std::string_view head, std::int64_t size, const std::filesystem::path& file);

}  // namespace millrace::detail
