#include <algorithm>
#include <string_view>

#include <fmt/format.h>

#include <millrace/base/size_text.hpp>

namespace millrace {

std::string as_size(std::int64_t bytes) {
  auto amount = static_cast<double>(bytes);
  std::string_view units = "BKMGTPE";
  for (; amount >= 999.5; units.remove_prefix(1)) amount /= 1024;
  return fmt::format("{:.3g}{}", amount, units[0]);
}

std::string readable_size(std::uint64_t bytes) {
  const auto kib = static_cast<double>(bytes) / 1024;
  if (kib < 1000) return fmt::format("{:.0f} KiB", bytes == 0 ? 0 : std::max(kib, 1.0));
  return kib < 1e6 ? fmt::format("{:.1f} MiB", kib / 1024)
                   : fmt::format("{:.1f} GiB", kib / (1024 * 1024));
}

}  // namespace millrace
