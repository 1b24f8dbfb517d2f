#include <algorithm>
#include <charconv>
#include <cmath>
#include <string_view>

#include <fmt/format.h>

#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/base/size_text.hpp>

namespace millrace {

std::string as_size(std::int64_t bytes) {
  auto amount = static_cast<double>(bytes);
  std::string_view units = "BKMGTPE";
  for (; amount >= 999.5; units.remove_prefix(1)) amount /= 1024;
  return fmt::format("{:.3g}{}", amount, units[0]);
}

std::int64_t bytes_of_size(const std::string& option, const std::string& text) {
  if (text.empty()) return 0;
  double amount = -1;
  const char* end = text.data() + text.size();
  std::string unit = detail::lower_case({std::from_chars(text.data(), end, amount).ptr, end});
  std::erase(unit, ' ');
  const std::size_t power = unit.empty() ? 0 : std::string_view("kmgt").find(unit[0]) + 1;
  if (power > 0) unit.erase(0, 1);
  const double bytes = std::ldexp(amount, 10 * static_cast<int>(power));
  const bool has_unit = power > 0 || unit == "b" || amount == 0 || amount >= 1 << 16;
  if (bytes >= 0 && bytes < 0x1p62 && has_unit && (unit.empty() || unit == "b" || unit == "ib")) {
    return static_cast<std::int64_t>(bytes);
  }
  throw InputError(option + " must be a size with its unit, such as 500M or 8G, not '" + text +
                   "'");
}

std::string readable_size(std::uint64_t bytes) {
  const auto kib = static_cast<double>(bytes) / 1024;
  if (kib < 1000) return fmt::format("{:.0f} KiB", bytes == 0 ? 0 : std::max(kib, 1.0));
  return kib < 1e6 ? fmt::format("{:.1f} MiB", kib / 1024)
                   : fmt::format("{:.1f} GiB", kib / (1024 * 1024));
}

std::string readable_bandwidth(double bytes_per_second) {
  return bytes_per_second >= 999.5e6 ? fmt::format("{:.3g} GB/s", bytes_per_second / 1e9)
                                     : fmt::format("{:.3g} MB/s", bytes_per_second / 1e6);
}

}  // namespace millrace
