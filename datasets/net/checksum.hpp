#pragma once

#include <filesystem>
#include <string>

namespace millrace::detail {

/// Whether `file` can be read and has `checksum`, which is `ALGORITHM:HEX`.
bool has_checksum(const std::filesystem::path& file, const std::string& checksum);

/// Whether both can be read and hold the same bytes.
bool have_same_bytes(const std::filesystem::path& one, const std::filesystem::path& other);

}  // namespace millrace::detail
