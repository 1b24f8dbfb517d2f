#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace millrace::detail {

/// Where a file lies in a zip, or in a tar's unpacked content.
struct MemberPlace {
  /// A link's and a sparse file's content is not at the place.
  enum class Kind : std::uint32_t { folder, tar_file, zip_stored, zip_deflated, link, sparse };

  /// In a zip, the range starts with the member's local header.
  std::int64_t offset = 0;
  std::int64_t stored_bytes = 0;
  /// Of the file itself.
  std::int64_t bytes = 0;
  /// A zip's CRC-32.
  std::uint32_t checksum = 0;
  Kind kind = Kind::tar_file;
};

struct Member {
  /// As `member_path` gives it.
  std::string name;
  MemberPlace place;
};

/// A stored name as it is unpacked: with no `.`, `..` or empty parts.
inline std::string member_path(std::string_view stored) {
  std::string path;
  while (!stored.empty()) {
    const std::string_view part = stored.substr(0, stored.find('/'));
    stored.remove_prefix(part.size() + (part.size() < stored.size() ? 1 : 0));
    if (part.empty() || part == "." || part == "..") continue;
    if (!path.empty()) path += '/';
    path += part;
  }
  return path;
}

/// What follows the last slash.
inline std::string_view last_part(std::string_view path) {
  return path.substr(path.rfind('/') + 1);
}

/// What precedes the last slash; empty if there is none.
inline std::string_view folder_part(std::string_view path) {
  return path.substr(0, path.find('/') == std::string_view::npos ? 0 : path.rfind('/'));
}

}  // namespace millrace::detail
