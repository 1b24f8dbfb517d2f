#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

namespace millrace::detail {

constexpr std::string_view npy_magic = "\x93NUMPY";

struct NpyIds {
  /// Little-endian, and row after row.
  std::string_view bytes;
  std::uint16_t id_bytes = 0;
};

/// The ids in the `content` of a file that `numpy.save` wrote. Throws InputError unless it is an
/// array of integers with one or two dimensions.
NpyIds find_npy_ids(std::string_view content, const std::filesystem::path& file);

}  // namespace millrace::detail
