#pragma once

// Numbers as a report's reader wants them.

#include <algorithm>
#include <string>

#include <fmt/format.h>

namespace millrace::detail {

inline std::string percent_text(double share) {
  return fmt::format("{:.0f}%", 100 * std::max(share, 0.0));
}

inline std::string rate_text(double rate) {
  return fmt::format("{:.{}f}", rate, rate < 100 ? 1 : 0);
}

inline std::string time_text(double seconds) {
  const auto scaled = [](double amount, const char* unit) {
    return fmt::format("{:.{}f} {}", amount, amount < 9.95 ? 1 : 0, unit);
  };
  if (seconds < 999.5e-6) return scaled(seconds * 1e6, "us");
  return seconds < 0.9995 ? scaled(seconds * 1e3, "ms") : scaled(seconds, "s");
}

}  // namespace millrace::detail
