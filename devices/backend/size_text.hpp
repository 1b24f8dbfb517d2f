#pragma once

#include <cstdint>
#include <format>
#include <string>
#include <string_view>

namespace millrace::backend {

/// In the form that options take, as "1.5G".
inline std::string as_size(std::int64_t bytes) {
  auto amount = static_cast<double>(bytes);
  std::string_view units = "BKMGTPE";
  for (; amount >= 999.5; units.remove_prefix(1)) amount /= 1024;
  return std::format("{:.3g}{}", amount, units[0]);
}

}  // namespace millrace::backend
