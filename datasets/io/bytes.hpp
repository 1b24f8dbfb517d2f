#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace millrace::detail {

using Bytes = std::vector<std::uint8_t>;

inline std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline std::string_view as_text(const Bytes& bytes) {
  return as_text(std::as_bytes(std::span(bytes)));
}

enum class ByteOrder : std::uint8_t { big, little };

/// The unsigned number in `count` bytes from `at`, or 0 if `bytes` ends before its last.
inline std::size_t number_at(std::string_view bytes, std::size_t at, std::size_t count,
                             ByteOrder order = ByteOrder::big) {
  if (at + count > bytes.size()) return 0;
  std::size_t value = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t place = order == ByteOrder::big ? i : count - 1 - i;
    value = (value << 8U) | static_cast<std::uint8_t>(bytes[at + place]);
  }
  return value;
}

}  // namespace millrace::detail
