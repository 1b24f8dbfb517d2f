#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <limits>
#include <string>

namespace millrace::detail {

/// Below the number by which the first version of control groups says that there is no limit.
constexpr std::int64_t unlimited = std::numeric_limits<std::int64_t>::max() / 2;

/// The lowest value of a file in this process's control group and those above it, or `unlimited`.
inline std::int64_t control_group_limit(const std::string& controller, const char* file,
                                        const std::filesystem::path& root = "/") {
  std::int64_t lowest = unlimited;
  std::ifstream lines(root / "proc/self/cgroup");
  for (std::string line; std::getline(lines, line);) {
    const bool is_unified = line.starts_with("0::");
    if (!is_unified && line.find(":" + controller + ":") == std::string::npos) continue;
    std::filesystem::path folder = root / "sys/fs/cgroup" / (is_unified ? "" : controller);
    const std::filesystem::path group = "." + line.substr(line.find(':', line.find(':') + 1) + 1);
    for (const std::filesystem::path& part : group) {
      folder /= part;
      std::int64_t limit = 0;
      if (std::ifstream(folder / file) >> limit) lowest = std::min(lowest, limit);
    }
  }
  return lowest;
}

inline std::int64_t container_memory_limit(const std::filesystem::path& root = "/") {
  return std::min(control_group_limit("memory", "memory.max", root),
                  control_group_limit("memory", "memory.limit_in_bytes", root));
}

}  // namespace millrace::detail
