#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace millrace::detail {

/// Whether `file` can be read and has `checksum`, which is `ALGORITHM:HEX`.
bool has_checksum(const std::filesystem::path& file, const std::string& checksum);

/// Whether both can be read and hold the same bytes.
bool have_same_bytes(const std::filesystem::path& one, const std::filesystem::path& other);

/// The first 16 hexadecimal digits of the SHA-256 of `bytes`.
std::string short_digest(std::string_view bytes);

}  // namespace millrace::detail
